//! A connection that behaves the same with and without TLS. A plain one pays only a branch for that.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, BufReader, DuplexStream, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

pub enum Either<P, T, L> {
    Plain(P),
    Tls(T),
    Link(L, Option<Box<InProcess>>),
}

pub type Socket = Either<TcpStream, Box<Encrypted>, DuplexStream>;

/// What vouches for a link's connection to its own node.
pub struct InProcess {
    pub user: String,
}

impl Socket {
    pub fn split(&mut self) -> (impl AsyncRead + Unpin, impl AsyncWrite + Unpin) {
        match self {
            Self::Plain(stream) => {
                let (reader, writer) = stream.split();
                (Either::Plain(reader), Either::Plain(writer))
            }
            Self::Tls(stream) => {
                let (reader, writer) = tokio::io::split(stream);
                (Either::Tls(reader), Either::Tls(writer))
            }
            Self::Link(stream, _) => {
                let (reader, writer) = tokio::io::split(stream);
                (Either::Link(reader, None), Either::Link(writer, None))
            }
        }
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        match self {
            Self::Plain(stream) => stream.local_addr(),
            Self::Tls(tls) => tls.stream.get_ref().0.get_ref().local_addr(),
            Self::Link(..) => Ok((std::net::Ipv4Addr::UNSPECIFIED, 0).into()),
        }
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(self, Self::Tls(_))
    }

    /// The user that the client's certificate entitles it to log in as.
    pub fn certified_user(&self) -> Option<String> {
        match self {
            Self::Plain(_) | Self::Link(..) => None,
            Self::Tls(tls) => tls.certified_user.clone(),
        }
    }

    pub fn link_user(&self) -> Option<String> {
        if let Self::Link(_, Some(voucher)) = self { Some(voucher.user.clone()) } else { None }
    }
}

/// A write ends only when the kernel has its bytes, as on a plain socket, so nobody has to flush.
/// In return, the write that follows a pending one must begin with the same bytes.
pub struct Encrypted {
    stream: TlsStream<BufReader<TcpStream>>,
    /// Bytes that are encrypted, and not yet reported as written.
    unreported: usize,
    certified_user: Option<String>,
}

impl Encrypted {
    /// rustls reads 4 KiB at a time. A larger buffer saves system calls.
    pub fn transport(socket: TcpStream, buffer_bytes: usize) -> io::Result<BufReader<TcpStream>> {
        socket.set_nodelay(true)?;
        Ok(BufReader::with_capacity(buffer_bytes, socket))
    }

    pub fn socket(stream: TlsStream<BufReader<TcpStream>>, certified_user: Option<String>) -> Socket {
        Socket::Tls(Box::new(Self { stream, unreported: 0, certified_user }))
    }
}

impl AsyncRead for Encrypted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Many clients leave without TLS's farewell. Every protocol here notices a cut frame by itself.
        Poll::Ready(match ready!(Pin::new(&mut self.stream).poll_read(cx, buffer)) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            result => result,
        })
    }
}

impl AsyncWrite for Encrypted {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.unreported == 0 {
            self.unreported = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, slices))?;
        }
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        let count = self.unreported.min(slices.iter().map(|slice| slice.len()).sum());
        self.unreported -= count;
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

macro_rules! forward {
    ($either:ident.$method:ident($($argument:expr),*)) => {
        match $either.get_mut() {
            Either::Plain(stream) => Pin::new(stream).$method($($argument),*),
            Either::Tls(stream) => Pin::new(stream).$method($($argument),*),
            Either::Link(stream, _) => Pin::new(stream).$method($($argument),*),
        }
    };
}

impl<P: AsyncRead + Unpin, T: AsyncRead + Unpin, L: AsyncRead + Unpin> AsyncRead for Either<P, T, L> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        forward!(self.poll_read(cx, buffer))
    }
}

impl<P: AsyncWrite + Unpin, T: AsyncWrite + Unpin, L: AsyncWrite + Unpin> AsyncWrite for Either<P, T, L> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        forward!(self.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        forward!(self.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        forward!(self.poll_shutdown(cx))
    }
}
