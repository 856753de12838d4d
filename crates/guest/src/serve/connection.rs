//! One backend's connection, and the dispatch of its requests.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use futures_lite::future::zip;
use rustix::net::Shutdown;

use super::runtime::{self, Fd};
use super::{
    Guest, Phase, Response, archive, credentials, exec, files, git_config, process_tree, search,
    tunnel,
};
use crate::mux::{CloseReason, Mux, Side, Stream, StreamError};
use crate::protocol::{Call, Fault, FaultKind, Hello, MAX_REQUEST_BYTES, Reply, Request, Welcome};
use crate::search::{glob, grep};

pub(super) struct Connection {
    pub(super) mux: Mux,
    socket: Fd,
    lease: Cell<Option<u64>>,
}

pub(super) async fn serve(guest: &'static Guest, socket: Fd) {
    // A command that reached the socket could fence the backend out.
    if !process_tree::is_external_peer(&socket) {
        return;
    }
    let connection =
        Rc::new(Connection { mux: Mux::new(Side::Guest), socket, lease: Cell::new(None) });
    let Connection { mux, socket, .. } = &*connection;
    let write = async {
        while let Some(bytes) = mux.outgoing().await {
            if socket.write_all(&bytes).await.is_err() {
                return;
            }
        }
        connection.abort();
    };
    let read = async {
        while let Some(bytes) = socket.next_chunk().await
            && let Ok(streams) = mux.receive(&bytes)
        {
            for stream in streams {
                runtime::spawn(handle_stream(guest, connection.clone(), stream));
            }
        }
        connection.abort();
    };
    zip(write, read).await;
    if guest.backend.borrow_mut().take_if(|current| Rc::ptr_eq(current, &connection)).is_some() {
        guest.last_needed.set(Instant::now());
        guest.changes.notify_all();
    }
}

impl Connection {
    /// Closes the connection once everything written has been sent.
    pub(super) fn finish(&self) {
        self.mux.close(CloseReason::Closed("the backend's connection ended".to_owned()));
    }

    fn abort(&self) {
        self.finish();
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
    }
}

async fn handle_stream(guest: &'static Guest, connection: Rc<Connection>, stream: Stream) {
    let reply = match stream.receive::<Call>(&mut Vec::new(), MAX_REQUEST_BYTES).await {
        Err(StreamError::BadMessage) => Err(unknown_request()),
        Err(_) => return,
        Ok(Call { request: Request::Hello(hello), .. }) => handle_hello(guest, &connection, hello),
        Ok(_) if connection.lease.get() != Some(guest.lease.get()) => Err(fenced()),
        Ok(Call { op_id: Some(op_id), .. }) if op_id.boot != guest.boot => Err(other_boot()),
        Ok(Call { request: Request::Connect { port }, .. }) => {
            return tunnel::connect(guest, port, stream).await;
        }
        Ok(call) => dispatch(guest, call, &stream).await,
    };
    let _ = stream.send(&reply.unwrap_or_else(Reply::Fault)).await;
    if connection.lease.get().is_none() {
        connection.finish();
    }
}

/// Only one backend is served. An equal lease number also replaces it, since a dead backend's connection may stay open.
fn handle_hello(guest: &Guest, connection: &Rc<Connection>, hello: Hello) -> Response {
    if hello.lease < guest.lease.get() {
        return Err(fenced());
    }
    guest.environment.set(hello.env)?;
    guest.environment.proxy_port.set(hello.proxy.then_some(guest.tunnels.proxy_port));
    guest.lease.set(hello.lease);
    connection.lease.set(Some(hello.lease));
    if connection.mux.close_reason().is_none()
        && let Some(old) = guest.backend.replace(Some(connection.clone()))
        && !Rc::ptr_eq(&old, connection)
    {
        old.abort();
    }
    guest.changes.notify_all();
    Ok(Reply::Welcome(Welcome {
        boot: guest.boot.clone(),
        workspace: guest.workspace.display().to_string(),
        home: guest.home.display().to_string(),
        shell: guest.environment.shell.as_ref().map(|shell| shell.display().to_string()),
        gateway_port: guest.tunnels.gateway_port,
        operations: guest.operations.unreleased(),
    }))
}

/// Returns the last reply. Handlers with several send the earlier ones themselves.
async fn dispatch(guest: &'static Guest, call: Call, stream: &Stream) -> Response {
    let (operations, processes) = (&guest.operations, &guest.processes);
    let id = call.op_id.map(|op_id| op_id.operation);
    let done = |()| Reply::Done;
    let update_leftovers = |_: &Reply| guest.leftovers.update(guest);
    match call.request {
        Request::Hello(_) | Request::Connect { .. } => {
            Err(Fault::invalid("this request is out of place"))
        }
        Request::SetEnv(variables) => guest.environment.set(variables).map(done),
        Request::LimitDisk(cap_mb) => guest.quota.limit(cap_mb).map(done),
        Request::ConfigureGit(files) => git_config::configure(guest, files).await,
        Request::Leftovers { boot } => Ok(Reply::Leftovers(guest.leftovers.of(guest, &boot))),
        Request::Forward(ports) => {
            guest.tunnels.forward(guest, ports);
            Ok(Reply::Done)
        }
        Request::Shutdown { boot } if boot != guest.boot => Err(other_boot()),
        Request::Shutdown { .. } => {
            guest.advance(Phase::Closing);
            guest.reached(Phase::Closed).await;
            Ok(Reply::Done)
        }

        Request::Exec(request) => exec::exec(guest, id, request, stream).await,
        Request::Interrupt { operation } => operations.interrupt(operation).map(done),
        Request::Busy => Ok(Reply::Busy(operations.any_running())),
        Request::Active => Ok(Reply::Busy(guest.launcher.reap() || operations.any_running())),
        Request::Release { operation } => {
            operations.release(&operation);
            Ok(Reply::Done)
        }

        Request::Spawn(spawn) => operations.once(id, async { processes.spawn(guest, spawn) }).await,
        Request::Processes { watch } => processes.list(watch.then_some(stream)).await,
        Request::Log(request) => processes.find(&request.process)?.read(&request, stream).await,
        Request::Trim { process, offset } => {
            processes.find(&process).map(|it| it.trim(offset)).map(done)
        }
        Request::Input { process, bytes, close } => {
            let queue = async { processes.find(&process)?.queue_input(bytes, close).map(done) };
            operations.once(id, queue).await
        }
        Request::Stop { process } => {
            operations.once(id, async { Ok(processes.find(&process)?.stop().await) }).await
        }
        Request::Acknowledge { process } => {
            processes.acknowledge(&process);
            Ok(Reply::Done)
        }

        Request::Read { path, offset, length } => {
            files::read(guest, &path, offset, length, stream).await
        }
        Request::Write { path, mode } => {
            files::write(guest, id, &path, mode, stream).await.inspect(update_leftovers)
        }
        Request::Edit(request) => operations.once(id, files::edit(guest, request)).await,
        Request::Save(request) => operations.once(id, files::save(guest, request)).await,
        Request::Lines(request) => files::lines(guest, request, stream.clone()).await,
        Request::Stat { path } => files::stat(guest, &path),
        Request::MakeDir { path } => operations.once(id, files::make_dir(guest, &path)).await,
        Request::Remove { path, recursive } => {
            let remove = files::remove(guest, path, recursive);
            operations.once(id, remove).await.inspect(update_leftovers)
        }
        Request::List { path, limit } => files::list(guest, path, limit).await,
        Request::Grep(request) => {
            search::run(guest, stream, move |disk| grep(disk, &request)).await.map(Reply::Matches)
        }
        Request::Glob(request) => {
            search::run(guest, stream, move |disk| glob(disk, &request)).await.map(Reply::Paths)
        }
        Request::Credentials(request) => credentials::find(guest, request).await,
        Request::Pack { root, without } => archive::pack(guest, root, without, stream).await,
        Request::Unpack(root) => archive::unpack(guest, root, stream).await,
    }
}

/// This lets a later release add requests, and still take over the sandboxes that are awake when it starts.
fn unknown_request() -> Fault {
    let message = "the sandbox was started by an earlier release of Outboard, which cannot do that; \
                   put it to sleep and try again";
    Fault::new(FaultKind::Other, message)
}

fn fenced() -> Fault {
    Fault::new(FaultKind::Fenced, "another backend has taken over this sandbox")
}

fn other_boot() -> Fault {
    Fault::new(FaultKind::OtherBoot, "the sandbox has restarted since, so the outcome is unknown")
}
