//! A real Kubernetes cluster, with the namespaces and rights of `deploy/kubernetes`. Root gets one of its own.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Services, cache, harnesses, programs, take_folder};
use crate::process::{self, Process};

/// An administrator's access.
const ADMIN: &str = "OUTBOARD_TEST_KUBECONFIG";
/// Access with just the rights that the manifests give to Outboard.
const BACKEND: &str = "OUTBOARD_TEST_BACKEND_KUBECONFIG";
const KUBECTL: &str = "OUTBOARD_TEST_KUBECTL";
const IMAGES: [(&str, &str); 2] = [
    ("OUTBOARD_TEST_KUBERNETES_IMAGE", "localhost/harnesses:test"),
    ("OUTBOARD_TEST_KUBERNETES_BARE_IMAGE", "localhost/bare:test"),
];
const PACKAGES: [&str; 4] = [
    "kubernetes-server=1.34.3",
    "kubernetes-node=1.34.3",
    "kubernetes-client=1.34.3",
    "etcd=3.4.16",
];
const CNI_PLUGINS: &str = "/usr/lib/cni";

pub(super) fn supply(services: &mut Services) -> Result<()> {
    let cache = cache()?;
    let (_, folder, lock) = take_folder(|number| cache.join(format!("cluster-{number}")))?;
    let slot = Slot { folder, lock };
    let (admin, kubectl, process) = match crate::variable(ADMIN) {
        Some(admin) => {
            let kubectl = crate::variable(KUBECTL).map(PathBuf::from).or(programs::find("kubectl"));
            (admin.into(), kubectl.context("kubectl is missing; install it")?, None)
        }
        None => {
            let programs = install()?;
            (slot.kubeconfig(), programs.join("kubectl"), Some(slot.start_cluster(&programs)?))
        }
    };
    let backend = match crate::variable(BACKEND).filter(|_| process.is_none()) {
        Some(backend) => backend.into(),
        None => slot.admit_backend(&kubectl, &admin)?,
    };
    for (name, path) in [(ADMIN, admin), (BACKEND, backend), (KUBECTL, kubectl)] {
        services.export(name, path.display());
    }
    for (name, image) in IMAGES {
        services.export(name, crate::variable(name).as_deref().unwrap_or(image));
    }
    // In this order: the cluster stops before its folder is free.
    services.running.push(Box::new((process, slot)));
    Ok(())
}

/// Returns the folder of the cluster's own programs.
fn install() -> Result<PathBuf> {
    ensure!(
        process::is_root() && Path::new("/sys/fs/cgroup/pids").is_dir(),
        "starting a cluster needs root and cgroup v1; name a throwaway cluster in {ADMIN} instead \
         (see docs/testing.md)"
    );
    for program in ["containerd", "runc", "socat", "openssl"] {
        programs::require(program, program)?;
    }
    programs::require("ip", "iproute2")?;
    // The package `busybox` has the same program, linked dynamically.
    if !Path::new("/usr/share/doc/busybox-static").exists() {
        programs::install("busybox-static")?;
    }
    if !Path::new(CNI_PLUGINS).join("bridge").exists() {
        programs::install("containernetworking-plugins")?;
    }
    let advice = format!("Kubernetes is missing; name a throwaway cluster in {ADMIN}");
    Ok(programs::from_conda("kubernetes", &PACKAGES, &advice)?.join("bin"))
}

/// A folder that no other run is using.
struct Slot {
    folder: PathBuf,
    lock: File,
}

impl Slot {
    fn kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    fn start_cluster(&self, programs: &Path) -> Result<Process> {
        let folder = self.folder.display();
        let script = crate::root().join("xtask/src/needs/cluster.sh");
        process::run(Command::new(&script).arg("clear").arg(&self.folder))?;
        let image = format!("harnesses={}", harnesses::root_tar()?.display());
        let path = format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", programs.display());

        let mut command = programs::daemon(&script)?;
        command.arg("run").arg(&self.folder).arg(image);
        command.env("PATH", path).env("CNI_PATH", CNI_PLUGINS);
        // It prints nothing there. Sharing the lock keeps the folder taken until it has cleaned up.
        command.stdout(self.lock.try_clone()?);
        Process::start_daemon(&mut command, Duration::from_secs(600), || self.kubeconfig().exists())
            .with_context(|| format!("the cluster did not start; see {folder}/log"))
    }

    /// Applies what sandboxes need of the manifests, and returns a kubeconfig of their service account.
    fn admit_backend(&self, kubectl: &Path, admin: &Path) -> Result<PathBuf> {
        let kubectl = |config: &Path, words: &str| {
            let mut command = Command::new(kubectl);
            command.current_dir(crate::root().join("deploy/kubernetes")).env("KUBECONFIG", config);
            command.env("KUBECACHEDIR", self.folder.join("kubectl"));
            process::output(command.args(words.split_whitespace()))
        };
        kubectl(admin, "apply -f namespaces.yaml -f rbac.yaml -f network-policy.yaml")?;
        // No pod is admitted until the namespace has this.
        kubectl(admin, "wait --for=create -n outboard-sandboxes sa/default --timeout=180s")?;
        let token = kubectl(admin, "create token -n outboard outboard --duration=168h")?;
        let cluster =
            kubectl(admin, "config view --minify --flatten -o jsonpath={.clusters[0].cluster}")?;

        let path = self.folder.join("backend-kubeconfig");
        let mut options = File::options();
        write!(
            options.write(true).create(true).truncate(true).mode(0o600).open(&path)?,
            "apiVersion: v1\nkind: Config\ncurrent-context: test\n\
             clusters: [{{name: test, cluster: {cluster}}}]\n\
             users: [{{name: test, user: {{token: {token}}}}}]\n\
             contexts: [{{name: test, context: {{cluster: test, user: test, namespace: outboard-sandboxes}}}}]\n"
        )?;
        Ok(path)
    }
}
