//! Just enough HTTP/1.1 for a connection that is kept alive.

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

pub struct Http {
    socket: BufReader<TcpStream>,
    headers: String,
}

impl Http {
    pub async fn connect(url: &str, token: &str) -> Result<Self> {
        let address = url.trim_start_matches("http://");
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(Self {
            socket: BufReader::new(socket),
            headers: format!("Host: {address}\r\nAuthorization: Bearer {token}\r\n"),
        })
    }

    pub async fn get(&mut self, path: &str) -> Result<Vec<u8>> {
        self.socket.write_all(format!("GET {path} HTTP/1.1\r\n{}\r\n", self.headers).as_bytes()).await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(self.socket.read_line(&mut head).await? > 0, "the connection was closed");
        }
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "))
            .context("the answer has no length")?;
        let mut body = vec![0; length.parse()?];
        self.socket.read_exact(&mut body).await?;
        ensure!(head.starts_with("HTTP/1.1 200"), "{path}: {}", String::from_utf8_lossy(&body));
        Ok(body)
    }
}
