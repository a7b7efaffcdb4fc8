//! A client of HTTP/1.1 that is too simple to hide anything.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value as Json;

use crate::harness::{Cluster, words};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
    /// Whether the body had its last chunk.
    pub is_whole: bool,
}

/// Sends `line`, such as `GET /`, on a connection of its own.
pub fn exchange(mut stream: impl Read + Write, line: &str, headers: &[String], body: &str) -> Option<Reply> {
    let own =
        ["Connection: close".into(), format!("Content-Length: {}", body.len()), "Host: localhost".into()];
    let is_given =
        |own: &&String| headers.iter().any(|header| header.split(':').next() == own.split(':').next());
    let headers = String::from_iter(
        headers.iter().chain(own.iter().filter(|own| !is_given(own))).map(|own| format!("{own}\r\n")),
    );
    stream.write_all(format!("{line} HTTP/1.1\r\n{headers}\r\n{body}").as_bytes()).ok()?;
    let mut bytes = Vec::new();
    let _ = stream.read_to_end(&mut bytes);
    let end = bytes.array_windows().position(|four| four == b"\r\n\r\n")?;
    let (head, mut rest) = (String::from_utf8(bytes[..end].into()).ok()?, &bytes[end + 4..]);
    let mut reply = Reply {
        status: head.get(9..12)?.parse().ok()?,
        body: Vec::new(),
        is_whole: !head.contains("chunked"),
        head,
    };
    if reply.is_whole {
        reply.body = rest.into();
    }
    while let Some(end) = rest.iter().position(|&byte| byte == b'\r').filter(|_| !reply.is_whole) {
        let length = usize::from_str_radix(str::from_utf8(&rest[..end]).ok()?, 16).ok()?;
        let Some((chunk, after)) = rest[end..].split_at_checked(length + 4) else { break };
        reply.body.extend(&chunk[2..length + 2]);
        (rest, reply.is_whole) = (after, length == 0);
    }
    Some(reply)
}

fn connect(url: &str) -> Option<TcpStream> {
    TcpStream::connect(url.split_once("://")?.1).ok()
}

/// The status and the body of a page that needs no token.
pub fn get(url: &str, path: &str) -> Option<(u16, String)> {
    let reply = exchange(connect(url)?, &format!("GET {path}"), &[], "")?;
    Some((reply.status, String::from_utf8(reply.body).ok()?))
}

pub struct Caller {
    pub url: String,
    pub token: String,
}

impl Caller {
    /// A caller of the last node.
    pub fn new(cluster: &Cluster, options: &str) -> Self {
        let url = cluster.rows(&words("cluster status")).last().unwrap()["http"].as_str().unwrap().into();
        Self { url, token: cluster.run(&words(&format!("token create {options}"))).trim().into() }
    }

    pub fn with(&self, line: &str, headers: &[&str], body: &str) -> Reply {
        let mut headers = Vec::from_iter(headers.iter().map(|own| own.replace("TOKEN", &self.token)));
        if headers.iter().all(|own| !own.starts_with("Authorization")) {
            headers.push(format!("Authorization: Bearer {}", self.token));
        }
        exchange(connect(&self.url).unwrap(), line, &headers, body).unwrap()
    }

    /// The status and the JSON of an answer.
    #[track_caller]
    pub fn send(&self, line: &str, body: &Json) -> (u16, Json) {
        let reply = self.with(line, &[], &if body.is_null() { String::new() } else { body.to_string() });
        (
            reply.status,
            serde_json::from_slice(&reply.body)
                .unwrap_or_else(|error| panic!("{line}: {error}: {}", reply.head)),
        )
    }

    #[track_caller]
    pub fn ok(&self, line: &str, body: &Json) -> Json {
        let (status, json) = self.send(line, body);
        assert_eq!(status, 200, "{line}: {json}");
        json
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Json {
        self.ok(&format!("GET {path}"), &Json::Null)
    }
}

pub fn escaped(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02x}")).collect()
}
