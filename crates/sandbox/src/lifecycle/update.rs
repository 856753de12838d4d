//! Changing a sandbox's settings, also while it is awake.

use std::sync::Arc;

use outboard_driver::{Settings, machine::Machine};
use outboard_guest::protocol::Request;

use super::{Instance, instance::command_env};
use crate::{Error, Network, Result, SandboxConfig, SandboxRecord, SandboxUpdate, record::Disk};

impl Instance {
    /// Stores all of the changes or none. Never starts the sandbox.
    pub(crate) async fn reconfigure(self: &Arc<Self>, update: SandboxUpdate) -> Result<()> {
        self.transition(|this| async move {
            let before = this.record().await?;
            let config =
                this.manager.updated(&before.config, update, before.disk != Disk::Absent)?;
            // It may have been left running by an earlier process.
            let machine = this.reconnect().await?;
            this.add_secrets(&config.env);
            this.update(|record| record.config = config.clone()).await?;
            this.set_settings(&config);
            this.changed.notify_one();
            this.warn_of_changes(&before.config, &config).await;
            let Some(machine) = machine else { return Ok(()) };
            this.apply_changes(&*machine, &before, &config).await
        })
        .await
    }

    async fn warn_of_changes(&self, old: &SandboxConfig, new: &SandboxConfig) {
        if new.git_writable != old.git_writable && new.git_writable == Some(true) {
            let message =
                "The workspace's .git is writable from now on, apart from its settings and hooks.";
            self.warn("git_writable", message).await;
        } else if new.git_writable != old.git_writable {
            let message =
                "The workspace's .git is read-only from now on, so commits are left to the user.";
            self.warn("git_read_only", message).await;
        }
        let network = self.manager.settings(new).network;
        if network != self.manager.settings(old).network {
            let reach = match network {
                Network::Allow(hosts) => format!("only these hosts: {}", hosts.join(", ")),
                Network::Web => "the public web".into(),
                Network::Direct => "its network directly".into(),
                _ => "nothing outside".into(),
            };
            self.warn("network_changed", &format!("From now on the sandbox can reach {reach}."))
                .await;
        }
    }

    async fn apply_changes(
        self: &Arc<Self>,
        machine: &dyn Machine,
        before: &SandboxRecord,
        config: &SandboxConfig,
    ) -> Result<()> {
        let (old, new) = (self.manager.settings(&before.config), self.settings());
        if new.network != old.network {
            // The proxy's rules belong to the pipe, as do the connections that they let through.
            machine.close();
        } else {
            let sending = async {
                machine.ask::<()>(&Request::SetEnv(command_env(config))).await?;
                self.limit_disk(machine).await
            };
            match sending.await {
                // The next handshake sends them.
                Ok(()) | Err(Error::Disconnected(_)) => {}
                Err(error) => return Err(error),
            }
        }
        self.reconnect().await?;
        if (new.memory_mb, new.pids, new.cpus) == (old.memory_mb, old.pids, old.cpus) {
            return Ok(());
        }
        let which = |it: &Settings| [it.memory_mb.is_some(), it.pids.is_some(), it.cpus.is_some()];
        if which(&new) == which(&old) {
            match self.as_owner(self.driver()?.resize(&self.target(before))).await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error @ Error::Owned(_)) => return Err(error),
                Err(error) => {
                    tracing::debug!(sandbox = self.id, %error, "could not resize in place")
                }
            }
        }
        self.restart_when_unused().await
    }

    /// Puts it to sleep as soon as no command runs, so that its next use boots it with the new caps.
    async fn restart_when_unused(&self) -> Result<()> {
        let message = "The sandbox restarts for its new caps once no command runs, which ends its processes and \
                       empties /tmp.";
        self.warn("sandbox_restarted", message).await;
        let is_unused = {
            let mut status = self.status.lock();
            status.run.iter_mut().for_each(|run| run.outdated = true);
            status.must_restart()
        };
        self.changed.notify_one();
        if is_unused { self.stop().await } else { Ok(()) }
    }
}
