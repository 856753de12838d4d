use crate::{Error, Network, Result, drivers::Connection, machine::Live};

pub(crate) async fn open(
    connection: Connection,
    _: u64,
    env: Vec<(String, String)>,
    _: &Network,
) -> Result<Live> {
    match connection {
        Connection::Pipe(_) => Err(Error::Unavailable("this build has no guest".into())),
        Connection::Direct(machine) => machine.set_env(env).await.map(|()| machine),
    }
}
