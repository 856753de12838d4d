//! Puts a sandbox's caps in force by the best means that the host offers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use outboard_driver::{Result, Target};
use outboard_guest::jail::{Access, Cgroups, MountKind, Rlimits};

use super::cgroups::{self, Controller, Mechanism};
use super::view::{View, public};
use super::{OrFail, folder::Folder, if_present, systemd};

/// The span over which CPU time is rationed, in microseconds.
const CPU_PERIOD: f64 = 100_000.0;

pub(super) struct Caps {
    name: String,
    caps: Vec<Cap>,
}

struct Cap {
    controller: Controller,
    /// Bytes, processes, or microseconds in each period.
    amount: u64,
    mechanism: Mechanism,
}

impl Caps {
    pub(super) fn choose(target: &Target, folder: &Folder) -> Result<Self> {
        let settings = &target.settings;
        let amounts = [
            settings.memory_mb.map(|megabytes| u64::from(megabytes) << 20),
            // The kernel refuses a cap above the number of pids that there can be.
            settings.pids.map(|pids| u64::from(pids).min(1 << 22)),
            settings.cpus.map(|cpus| (cpus * CPU_PERIOD).round() as u64),
        ];
        let caps = Controller::ALL.into_iter().zip(amounts).zip(cgroups::mechanisms()?);
        let caps = caps.filter_map(|((controller, amount), mechanism)| {
            Some(Cap { controller, amount: amount?, mechanism })
        });
        // A copy of the data folder has sandboxes with the same ids.
        let name = format!("outboard-{}-{}", target.id, folder.inode().unwrap_or_default());
        Ok(Self { name, caps: caps.collect() })
    }

    pub(super) fn folders(&self) -> Vec<PathBuf> {
        let Cgroups { v1, v2 } = self.cgroups();
        v1.into_iter().chain(v2).collect()
    }

    pub(super) fn cgroups(&self) -> Cgroups {
        let mut cgroups = Cgroups::default();
        for cap in &self.caps {
            match &cap.mechanism {
                Mechanism::V1(own) => cgroups.v1.push(own.join(&self.name)),
                Mechanism::V2(own) => cgroups.v2 = Some(own.join(&self.name)),
                Mechanism::Systemd(_) | Mechanism::None => {}
            }
        }
        cgroups
    }

    /// Makes the cgroups that are ours to make.
    pub(super) fn make(&self) -> Result<()> {
        for cap in &self.caps {
            let (Mechanism::V1(own) | Mechanism::V2(own)) = &cap.mechanism else {
                if cap.mechanism == Mechanism::None && cap.controller == Controller::Cpu {
                    static WARNED: Once = Once::new();
                    WARNED.call_once(|| {
                        tracing::warn!(
                            "not all caps of local sandboxes are in force; see `outboard doctor`, or in a \
                             systemd service set Delegate=yes and DelegateSubgroup=outboard-backend"
                        );
                    });
                }
                continue;
            };
            let folder = own.join(&self.name);
            fs::create_dir_all(&folder).or_fail(format_args!("make {}", folder.display()))?;
            cap.write(&folder).or_fail(format_args!("set the cap in {}", folder.display()))?;
        }
        Ok(())
    }

    /// Sets the caps of a running sandbox. False unless all are in cgroups of ours.
    pub(super) fn resize(&self) -> Result<bool> {
        let is_ours = |cap: &Cap| matches!(&cap.mechanism, Mechanism::V1(own) | Mechanism::V2(own) if own.join(&self.name).exists());
        if self.caps.iter().all(is_ours) { self.make().map(|()| true) } else { Ok(false) }
    }

    /// Lets the guest tell why a command was killed, and build tools size themselves.
    pub(super) fn show(&self, view: &mut View) {
        let root = Path::new("/sys/fs/cgroup");
        for cap in &self.caps {
            if let Mechanism::V1(own) = &cap.mechanism {
                view.put(
                    root.join(cap.controller.name()),
                    public(own.join(&self.name), Access::Read),
                );
            }
        }
        let is_v2 = |cap: &Cap| matches!(cap.mechanism, Mechanism::V2(_) | Mechanism::Systemd(_));
        if self.caps.iter().any(is_v2) {
            view.put(root, MountKind::Cgroup);
        }
    }

    pub(super) fn rlimits(&self) -> Rlimits {
        let unmet = |controller| {
            let cap = self.caps.iter().find(|cap| cap.controller == controller)?;
            (cap.mechanism == Mechanism::None).then_some(cap.amount)
        };
        Rlimits { processes: unmet(Controller::Pids), data_bytes: unmet(Controller::Memory) }
    }

    /// Runs `program` with none of our environment, in a scope if systemd sets the caps.
    pub(super) fn command(&self, program: PathBuf) -> Command {
        let mut scope = None;
        for cap in &self.caps {
            if let Mechanism::Systemd(arguments) = &cap.mechanism {
                scope.get_or_insert_with(|| systemd::run(arguments)).args(cap.properties());
            }
        }
        if let Some(mut scope) = scope {
            scope.arg(program);
            return scope;
        }
        let mut command = Command::new(program);
        command.env_clear();
        command
    }
}

impl Cap {
    fn write(&self, folder: &Path) -> std::io::Result<()> {
        let write = |file: &str, value: u64| fs::write(folder.join(file), value.to_string());
        // Each swap file exists only where the kernel counts swap.
        let write_swap = |file: &str, value: u64| match if_present(folder.join(file).metadata())? {
            Some(_) => write(file, value),
            None => Ok(()),
        };
        match (self.controller, matches!(self.mechanism, Mechanism::V1(_))) {
            (Controller::Memory, true) => {
                // The one with swap may never be the lower, so to raise them it goes first.
                let _ = write_swap("memory.memsw.limit_in_bytes", self.amount);
                write("memory.limit_in_bytes", self.amount)?;
                write_swap("memory.memsw.limit_in_bytes", self.amount)
            }
            (Controller::Memory, false) => {
                write("memory.max", self.amount).and_then(|()| write_swap("memory.swap.max", 0))
            }
            (Controller::Pids, _) => write("pids.max", self.amount),
            (Controller::Cpu, true) => match write("cpu.cfs_quota_us", self.amount) {
                // A cgroup above ours has a tighter cap, which holds instead.
                Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => Ok(()),
                result => result,
            },
            (Controller::Cpu, false) => write("cpu.max", self.amount),
        }
    }

    fn properties(&self) -> Vec<String> {
        let amount = self.amount;
        match self.controller {
            Controller::Memory => vec![format!("-pMemoryMax={amount}"), "-pMemorySwapMax=0".into()],
            Controller::Pids => vec![format!("-pTasksMax={amount}")],
            Controller::Cpu => {
                vec![format!("-pCPUQuota={:.0}%", amount as f64 / CPU_PERIOD * 100.0)]
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caps(mechanism: impl Fn(Controller) -> Mechanism) -> Caps {
        let caps = Controller::ALL.into_iter().zip([64 << 20, 32, 150_000]);
        let caps = caps.map(|(controller, amount)| Cap {
            controller,
            amount,
            mechanism: mechanism(controller),
        });
        Caps { name: "box".into(), caps: caps.collect() }
    }

    #[test]
    fn version_2_gets_one_cgroup_with_all_three_caps() {
        let own = tempfile::tempdir().unwrap();
        let caps = caps(|_| Mechanism::V2(own.path().into()));
        fs::create_dir(own.path().join("box")).unwrap();
        fs::write(own.path().join("box/memory.swap.max"), "max").unwrap();
        caps.make().unwrap();
        assert_eq!(caps.folders(), [own.path().join("box")]);
        let read = |name| fs::read_to_string(own.path().join("box").join(name)).unwrap();
        let written = ["memory.max", "memory.swap.max", "pids.max", "cpu.max"].map(read);
        assert_eq!(written, ["67108864", "0", "32", "150000"]);
    }

    #[test]
    fn systemd_gets_the_caps_that_it_offers_and_rlimits_the_rest() {
        let caps = caps(|it| {
            if it == Controller::Pids {
                Mechanism::None
            } else {
                Mechanism::Systemd(vec!["--user"])
            }
        });
        let command = caps.command("guest".into());
        let expected =
            ["--user", "-pMemoryMax=67108864", "-pMemorySwapMax=0", "-pCPUQuota=150%", "guest"];
        assert_eq!(command.get_args().collect::<Vec<_>>(), expected);
        assert_eq!((caps.rlimits().processes, caps.rlimits().data_bytes), (Some(32), None));
    }
}
