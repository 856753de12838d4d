//! An HTTP server on loopback, on a thread of its own: it goes on while a test blocks or drops its runtime.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpSocket;
use tokio::sync::oneshot;

pub(crate) type Request = hyper::Request<Bytes>;
pub(crate) type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// Stops serving when dropped.
#[derive(Debug)]
pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl Listener {
    /// A handler that fails drops the connection.
    pub(crate) fn start<F>(
        ip: Ipv4Addr,
        handler: impl Fn(Request) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<Response>> + Send + 'static,
    {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("a runtime starts");
        let listen = || {
            let _context = runtime.enter();
            let socket = TcpSocket::new_v4()?;
            socket.bind((ip, 0).into())?;
            socket.listen(8192)
        };
        let socket = listen().expect("loopback has a free port");
        let address = socket.local_addr().expect("a bound socket has an address");
        let handler = Arc::new(handler);
        runtime.spawn(async move {
            loop {
                let Ok((stream, _)) = socket.accept().await else {
                    // Out of descriptors, most likely: let some connections end.
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    continue;
                };
                let _ = stream.set_nodelay(true);
                let handler = handler.clone();
                let service = service_fn(move |request: hyper::Request<Incoming>| {
                    let handler = handler.clone();
                    async move {
                        let (head, body) = request.into_parts();
                        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
                        handler(Request::from_parts(head, body)).await
                    }
                });
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        let (stop, stopped) = oneshot::channel();
        std::thread::spawn(move || runtime.block_on(stopped));
        Self { address, _stop: stop }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

pub(crate) fn whole(
    head: hyper::http::response::Builder,
    body: impl Into<Bytes>,
) -> io::Result<Response> {
    head.body(Full::new(body.into()).map_err(|never| match never {}).boxed_unsync())
        .map_err(io::Error::other)
}
