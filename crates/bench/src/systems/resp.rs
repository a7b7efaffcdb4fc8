//! As much of the Redis protocol as the benchmark needs.
//!
//! The caller reads and writes the socket itself. A multiplexing driver would add a task and a channel
//! to each call, and their cost would be charged to Redis.

use std::error::Error;
use std::fmt::{Display, Write};
use std::net::SocketAddr;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufStream};
use tokio::net::TcpStream;

#[derive(Debug)]
pub enum Reply {
    Nil,
    /// A string or a number.
    Text(String),
    Array(Vec<Reply>),
}

impl Reply {
    pub fn parse<T: FromStr<Err: Error + Send + Sync + 'static>>(&self) -> Result<T> {
        let Self::Text(text) = self else { bail!("expected a value from Redis, not {self:?}") };
        Ok(text.parse()?)
    }

    pub fn items(&self) -> Result<&[Reply]> {
        let Self::Array(items) = self else { bail!("expected an array from Redis, not {self:?}") };
        Ok(items)
    }
}

pub struct Connection {
    socket: BufStream<TcpStream>,
    /// The encoded words of the next command, and their number.
    command: String,
    words: usize,
    /// Room for one word or one line at a time.
    text: String,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(Self { socket: BufStream::new(socket), command: String::new(), words: 0, text: String::new() })
    }

    /// Adds a word to the next command.
    pub fn word(&mut self, word: impl Display) -> &mut Self {
        self.text.clear();
        write!(self.text, "{word}")
            .and_then(|()| write!(self.command, "${}\r\n{}\r\n", self.text.len(), self.text))
            .expect("writing to a string cannot fail");
        self.words += 1;
        self
    }

    /// Sends the command, and waits for its reply.
    pub async fn call(&mut self) -> Result<Reply> {
        let header = format!("*{}\r\n", std::mem::take(&mut self.words));
        self.command.insert_str(0, &header);
        self.socket.write_all(self.command.as_bytes()).await?;
        self.socket.flush().await?;
        self.command.clear();
        self.reply().await
    }

    async fn reply(&mut self) -> Result<Reply> {
        self.text.clear();
        ensure!(self.socket.read_line(&mut self.text).await? > 0, "Redis closed the connection");
        match self.text.trim_end().split_at_checked(1) {
            Some(("+" | ":", text)) => Ok(Reply::Text(text.into())),
            Some(("$" | "*", "-1")) => Ok(Reply::Nil),
            Some(("$", length)) => {
                let length = length.parse()?;
                let mut bytes = vec![0; length + "\r\n".len()];
                self.socket.read_exact(&mut bytes).await?;
                bytes.truncate(length);
                Ok(Reply::Text(String::from_utf8(bytes)?))
            }
            Some(("*", count)) => {
                let mut items = Vec::new();
                for _ in 0..count.parse::<usize>()? {
                    items.push(Box::pin(self.reply()).await?);
                }
                Ok(Reply::Array(items))
            }
            _ => bail!("Redis answered {}", self.text.trim_end()),
        }
    }
}
