//! A UDP relay that stands between processes on loopback, and loses or delays their packets to order.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::UdpSocket;
use tokio::runtime::{Builder, Runtime};

const SOCKET_BUFFER_BYTES: usize = 4 << 20;

/// One end of a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Party {
    Node(u32),
    Client(u32),
}

/// What becomes of the packets that go from any of some parties to any of some others.
#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    pub from: Vec<Party>,
    pub to: Vec<Party>,
    pub loss_percent: u8,
    /// Each packet is held for between half of this and all of it, so packets also overtake each other.
    pub delay_ms: u64,
}

impl Rule {
    /// Nothing gets through in this direction.
    pub fn cut(from: &[Party], to: &[Party]) -> Self {
        Self { from: from.to_vec(), to: to.to_vec(), loss_percent: 100, delay_ms: 0 }
    }

    /// This rule, and the same for the way back.
    pub fn both_ways(self) -> Vec<Self> {
        vec![Self { from: self.to.clone(), to: self.from.clone(), ..self.clone() }, self]
    }
}

type Rules = Arc<Mutex<Vec<Rule>>>;

/// It has a thread of its own, so that a busy test does not become a fault of the network.
pub struct Relay {
    runtime: Option<Runtime>,
    rules: Rules,
}

impl Relay {
    pub fn new() -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self { runtime: Some(runtime), rules: Rules::default() }
    }

    /// An address at which `caller`, and nobody else, reaches the `node` that listens on `address`.
    pub fn link(&self, caller: Party, node: u32, address: SocketAddr) -> SocketAddr {
        let socket = std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        socket.set_nonblocking(true).unwrap();
        let _ = socket2::SockRef::from(&socket).set_recv_buffer_size(SOCKET_BUFFER_BYTES);
        let front = socket.local_addr().unwrap();
        let forward = forward(socket, [caller, Party::Node(node)], address, self.rules.clone());
        self.runtime.as_ref().unwrap().spawn(forward);
        front
    }

    pub fn impose(&self, rules: &[Rule]) {
        self.rules.lock().extend_from_slice(rules);
    }

    pub fn lift(&self, rules: &[Rule]) {
        let mut imposed = self.rules.lock();
        for rule in rules {
            let place = imposed.iter().position(|other| other == rule).expect("the rule was imposed");
            imposed.remove(place);
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

async fn forward(socket: std::net::UdpSocket, [caller, node]: [Party; 2], address: SocketAddr, rules: Rules) {
    let socket = Arc::new(UdpSocket::from_std(socket).unwrap());
    let (mut buffer, mut caller_address) = (vec![0; 1 << 16], None);
    loop {
        let Ok((length, source)) = socket.recv_from(&mut buffer).await else { continue };
        let (from, to, destination) = if source == address {
            (node, caller, caller_address)
        } else {
            // A caller that has restarted has another port.
            caller_address = Some(source);
            (caller, node, Some(address))
        };
        let delay_ms: Option<u64> = {
            let rules = rules.lock();
            let own = rules.iter().filter(|rule| rule.from.contains(&from) && rule.to.contains(&to));
            own.map(|rule| (fastrand::u8(0..100) >= rule.loss_percent).then_some(rule.delay_ms)).sum()
        };
        match destination.zip(delay_ms) {
            None => {}
            Some((destination, 0)) => drop(socket.send_to(&buffer[..length], destination).await),
            Some((destination, delay_ms)) => {
                let (socket, packet) = (socket.clone(), buffer[..length].to_vec());
                tokio::spawn(async move {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(delay_ms / 2..=delay_ms))).await;
                    let _ = socket.send_to(&packet, destination).await;
                });
            }
        }
    }
}
