use std::{io::ErrorKind, net::TcpListener, os::unix::fs::MetadataExt};

use outboard_sandbox::{Error, SandboxConfig};

use super::{Host, is_root};
use crate::commands::{refused, run};

#[tokio::test(flavor = "multi_thread")]
async fn commands_have_no_privileges_and_namespaces_of_their_own() {
    let host = Host::new();
    let sandbox = host.create(SandboxConfig::local()).await;
    assert_eq!(run(&sandbox, "whoami; id -u; uname -n").await, "sandbox\n1000\nsandbox");
    let status = run(&sandbox, "cat /proc/self/status").await;
    let none =
        ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"].map(|set| format!("{set}:\t{:016}", 0));
    for line in none.iter().map(String::as_str).chain(["NoNewPrivs:\t1", "Seccomp:\t2"]) {
        assert!(status.contains(line), "{line} is not in {status}");
    }
    for namespace in ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"] {
        let path = format!("/proc/self/ns/{namespace}");
        let ours = std::fs::read_link(&path).unwrap();
        assert_ne!(run(&sandbox, &format!("readlink {path}")).await, ours.to_str().unwrap());
    }
    run(&sandbox, "touch made").await;
    let made = host.folder_of(&sandbox).join("workspace/made").metadata().unwrap();
    assert!(made.uid() != 0 && made.gid() != 0, "the sandbox is root on the host");
    assert_eq!(run(&sandbox, "kill -9 1; cat /proc/1/comm").await, "outboard-guest");
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_workspace_the_home_and_scratch_folders_are_writable() {
    let host = Host::new();
    let sandbox = host.create(SandboxConfig::local()).await;
    run(&sandbox, "touch /workspace/a ~/a /tmp/a /var/tmp/b /dev/shm/a; echo a >/dev/null").await;
    for path in ["/a", "/etc/passwd", "/dev/a", "/home/a"] {
        refused(&sandbox, &format!("touch {path}"), "Read-only file system").await;
    }
    let writable =
        r#"awk '$4 ~ /^rw/ && $2 !~ /^.proc/ { print $2 }' /proc/mounts | LC_ALL=C sort"#;
    assert_eq!(
        run(&sandbox, writable).await,
        "/dev/pts\n/dev/shm\n/home/sandbox\n/tmp\n/var/tmp\n/workspace"
    );
    assert_eq!(
        run(&sandbox, "grep -c ' /proc/sys proc ro' /proc/mounts; wc -c </proc/cmdline").await,
        "1\n0"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_hosts_files_and_other_sandboxes_are_out_of_sight() {
    let host = Host::new();
    let [sandbox, other] =
        [host.create(SandboxConfig::local()).await, host.create(SandboxConfig::local()).await];
    other.write_file("theirs", "secret").await.unwrap();
    let theirs = host.folder_of(&other).join("workspace/theirs");
    for path in [theirs, host.write("data/journal", "secret"), host.write("home/.netrc", "secret")]
    {
        assert!(path.exists());
        let path = path.to_str().unwrap();
        refused(&sandbox, &format!("cat {path}"), "No such file").await;
        run(&sandbox, &format!("ln -sf {path} link")).await;
        for way in [path, "link", &format!("/proc/self/root{path}")] {
            assert!(sandbox.read_file(way).await.unwrap_err().is_not_found(), "{way}");
        }
    }
    assert_eq!(run(&sandbox, "ls /home").await, "sandbox");
}

#[tokio::test(flavor = "multi_thread")]
async fn as_root_a_file_that_only_root_may_read_is_unreadable() {
    assert!(is_root(), "this test needs root");
    let host = Host::new();
    host.sh("mkdir shared; echo a >shared/open; echo b >shared/closed; chmod 660 shared/closed; chown 4242:4242 shared");
    let sandbox =
        host.create(SandboxConfig::local().mount(host.root.join("shared"), "/shared")).await;
    assert_eq!(run(&sandbox, "cat /shared/open").await, "a");
    refused(&sandbox, "cat /shared/closed", "Permission denied").await;
    assert_eq!(sandbox.read_file("/shared/closed").await.unwrap_err().code(), "permission_denied");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_backends_environment_and_descriptors_stay_outside() {
    let host = Host::new();
    // Without close-on-exec, as a careless library in the backend might leave it.
    let left_open = std::fs::File::open(host.write("left-open", "secret")).unwrap();
    rustix::io::fcntl_setfd(&left_open, rustix::io::FdFlags::empty()).unwrap();
    let sandbox = host.create(SandboxConfig::local().env("GIVEN", "yes")).await;

    assert!(std::env::var_os("CARGO_PKG_NAME").is_some());
    let env = run(&sandbox, "env").await;
    assert!(env.contains("GIVEN=yes") && !env.contains("CARGO_PKG_NAME"), "{env}");
    assert_eq!(run(&sandbox, "ls /proc/$$/fd; true").await, "0\n1\n2");
    refused(&sandbox, "cat /proc/1/environ", "Permission denied").await;

    // File operations run in the guest itself, which can see its own.
    assert_eq!(sandbox.read_file("/proc/self/environ").await.unwrap_or_default(), b"");
    for number in 0..64 {
        let path = format!("/proc/self/fd/{number}");
        assert_ne!(sandbox.read_file(&path).await.unwrap_or_default(), b"secret");
        assert!(
            sandbox
                .stat(format!("{path}/../../../../../../../..{}", host.root.display()))
                .await
                .is_err()
        );
    }
    // None of that made the backend lose track of it.
    run(&sandbox, "touch /tmp/this-boot").await;
    sandbox.sleep().await.unwrap();
    refused(&sandbox, "ls /tmp/this-boot", "No such file").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_listener_on_the_hosts_loopback_is_out_of_reach() {
    let host = Host::new();
    let sandbox = host.create(SandboxConfig::local()).await;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    refused(&sandbox, &format!("echo >/dev/tcp/127.0.0.1/{}", address.port()), "refused").await;
    refused(&sandbox, &format!("curl -fsS --noproxy '' http://{address}/"), "403").await;
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[tokio::test(flavor = "multi_thread")]
async fn setuid_modes_nesting_and_uninspectable_calls_are_refused() {
    let host = Host::new();
    let sandbox = host.create(SandboxConfig::local()).await;
    run(&sandbox, "touch a; chmod 1755 a").await;
    for command in ["chmod u+s a", "chmod g+s a", "unshare --user true"] {
        refused(&sandbox, command, "Operation not permitted").await;
    }
    let script = format!(
        r#"
import ctypes, errno, os, stat
def outcome(act):
    try: act(); return "done"
    except OSError as error: return errno.errorcode[error.errno]
def call(number):
    if ctypes.CDLL(None, use_errno=True).syscall(number, 0, 0, 0, 0) < 0: raise OSError(ctypes.get_errno(), "")
print(outcome(lambda: os.open("b", os.O_CREAT, 0o4755)),
      outcome(lambda: os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o2755)),
      outcome(lambda: os.fchmod(os.open("a", os.O_RDONLY), 0o4755)),
      outcome(lambda: os.mknod("c", stat.S_IFREG | 0o4755)),
      outcome(lambda: os.open("a", os.O_RDONLY, 0o6777)),
      *(outcome(lambda: call(number)) for number in {:?}))
"#,
        [libc::SYS_keyctl, libc::SYS_openat2, libc::SYS_io_uring_setup, libc::SYS_clone3]
    );
    sandbox.write_file("calls.py", script).await.unwrap();
    assert_eq!(
        run(&sandbox, "python3 calls.py").await,
        "EPERM EPERM EPERM EPERM done EPERM ENOSYS ENOSYS ENOSYS"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn terminals_shared_memory_threads_and_low_ports_work() {
    let host = Host::new();
    let sandbox = host.create(SandboxConfig::local()).await;
    let script = "import multiprocessing, os, socket, threading
multiprocessing.Lock(); threading.Thread().start()
server = socket.create_server(('localhost', 80)); socket.create_connection(('localhost', 80))
print(os.ttyname(os.openpty()[1]))";
    sandbox.write_file("uses.py", script).await.unwrap();
    assert_eq!(run(&sandbox, "python3 uses.py").await, "/dev/pts/0");
}

#[test]
fn every_opt_out_of_hardening_but_the_caps_is_refused() {
    let local = SandboxConfig::local;
    for config in [
        local().hardened(false),
        local().user("root"),
        local().capabilities(outboard_sandbox::Capabilities::Usual(true)),
        local().no_new_privileges(false),
        local().read_only(false),
    ] {
        assert!(
            matches!(
                outboard_sandbox::Sandboxes::new("unused").validate(&config),
                Err(Error::Unsupported { .. })
            ),
            "{config:?}"
        );
    }
}
