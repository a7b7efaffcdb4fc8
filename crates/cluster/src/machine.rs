//! What this machine has to offer.

use std::fs;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::num::NonZero;
use std::ops::RangeInclusive;
use std::process::Command;

use crate::{Context, Result, fail};

/// Well-known services mostly listen on lower ports.
const PORTS: RangeInclusive<u16> = 10_000..=u16::MAX;
const USUAL_EPHEMERAL_PORTS: RangeInclusive<u16> = 32_768..=u16::MAX;
const ASSUMED_MEMORY_BYTES: usize = 4 << 30;

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// The machine's memory, or the container's limit if that is lower.
pub(crate) fn memory_bytes() -> usize {
    let linux = || numbers_in("/proc/meminfo").first().map(|kibibytes| kibibytes << 10);
    let macos = || {
        let output = Command::new("sysctl").args(["-n", "hw.memsize"]).output().ok()?;
        String::from_utf8_lossy(&output.stdout).trim().parse().ok()
    };
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let installed = linux().or_else(macos).unwrap_or(ASSUMED_MEMORY_BYTES);
    limits.into_iter().flat_map(numbers_in).fold(installed, usize::min)
}

/// Loopback addresses whose UDP and TCP ports are free.
///
/// A node keeps its port for life. Where it can, this avoids the ports that the system hands out by itself,
/// as any program might be given one of those while the node is down.
pub(crate) fn free_addresses(count: usize) -> Result<Vec<String>> {
    let ephemeral = match numbers_in("/proc/sys/net/ipv4/ip_local_port_range")[..] {
        [first, last] => first as u16..=last as u16,
        _ => USUAL_EPHEMERAL_PORTS,
    };
    let mut ports: Vec<u16> = PORTS.collect();
    fastrand::shuffle(&mut ports);
    ports.sort_by_key(|port| ephemeral.contains(port));
    let ports = ports.into_iter().filter(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok());
    let sockets = ports.filter_map(|port| UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok());
    let addresses = sockets.take(count).map(|socket| socket.local_addr().map(|address| address.to_string()));
    let addresses: Vec<_> = addresses.collect::<Result<_, _>>().context("cannot find a free port")?;
    if addresses.len() < count {
        fail!("cannot find {count} free UDP ports on {}", Ipv4Addr::LOCALHOST);
    }
    Ok(addresses)
}

/// The numbers among the words of a file. A file that cannot be read has none.
fn numbers_in(path: &str) -> Vec<usize> {
    let text = fs::read_to_string(path).unwrap_or_default();
    text.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}
