//! What every sandbox sees: the host's programs, and an `/etc` and `/dev` of its own.

use std::fs;
use std::path::{Path, PathBuf};

use outboard_guest::jail::{Access, MountKind};

use super::view::{View, public};

pub(super) const USER_ID: u32 = 1000;
pub(super) const HOME: &str = "/home/sandbox";
pub(super) const WORKSPACE: &str = "/workspace";
pub(super) const PATH: &[&str] =
    &["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

const PROGRAMS: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/run/current-system/sw",
    "/opt/google",
    "/sys/devices/system/cpu",
];

/// What programs need from `/etc`. Left out on purpose are the settings of package managers and
/// git, which often hold a password, and the folders of private keys.
const SETTINGS: &[&str] = &[
    "ImageMagick-6",
    "ImageMagick-7",
    "R",
    "alternatives",
    "ca-certificates",
    "chromium",
    "chromium.d",
    "crypto-policies",
    "debian_version",
    "fonts",
    "java",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "locale.alias",
    "localtime",
    "magic",
    "maven/logging",
    "maven/m2.conf",
    "mime.types",
    "os-release",
    "perl",
    "php",
    "pki/ca-trust",
    "pki/java",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "pki/tls/openssl.cnf",
    "protocols",
    "services",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
    "terminfo",
    "texmf",
];
/// The same, for folders named after a version.
const VERSIONED_SETTINGS: &[&str] = &["java-", "python3"];

pub(super) fn show(view: &mut View, memory_mb: Option<u32>, search_path: &[PathBuf]) {
    // First, because covering a file needs /dev/null.
    for name in ["null", "zero", "full", "random", "urandom", "tty"] {
        let path = Path::new("/dev").join(name);
        view.put(path.clone(), public(path, Access::Device));
    }
    view.put("/dev/pts", MountKind::Terminals);
    view.put("/dev/ptmx", MountKind::Link("pts/ptmx".into()));
    view.put("/dev/fd", MountKind::Link("/proc/self/fd".into()));
    for (number, name) in ["stdin", "stdout", "stderr"].into_iter().enumerate() {
        view.put(format!("/dev/{name}"), MountKind::Link(format!("/proc/self/fd/{number}").into()));
    }
    // Their files count as memory and outlive a killed command, so together they must leave room.
    for (path, share) in [("/tmp", 2), ("/dev/shm", 4), ("/var/tmp", 16)] {
        view.put(path, MountKind::Memory(memory_mb.map(|cap| u64::from(cap) / share)));
    }

    for folder in PROGRAMS.iter().map(Path::new) {
        match fs::read_link(folder) {
            Ok(target) => view.put(folder, MountKind::Link(target)),
            Err(_) => view.show_public(folder),
        }
    }
    // Servers keep applications and their secrets in /opt too, so only what is on PATH is shown.
    for entry in search_path.iter().filter(|entry| entry.starts_with("/opt")) {
        let package: PathBuf = entry.components().take(3).collect();
        let is_private = package.canonicalize().is_ok_and(|real| view.holds_home(&real));
        if package != Path::new("/opt") && !is_private && !view.shows(&package) {
            view.show_public(&package);
        }
    }

    let etc = Path::new("/etc");
    SETTINGS.iter().for_each(|name| view.show_public(&etc.join(name)));
    for entry in fs::read_dir(etc).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if VERSIONED_SETTINGS.iter().any(|start| name.starts_with(start)) {
            view.show_public(&entry.path());
        }
    }
    let passwd = format!(
        "root:x:0:0::/root:/bin/sh\nsandbox:x:{USER_ID}:{USER_ID}::{HOME}:/bin/sh\n\
         nobody:x:65534:65534::/:/bin/false\n"
    );
    for (name, text) in [
        ("passwd", passwd.as_str()),
        ("group", &format!("root:x:0:\nsandbox:x:{USER_ID}:\nnogroup:x:65534:\n")),
        ("hostname", "sandbox\n"),
        ("hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n"),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n"),
        ("resolv.conf", ""),
    ] {
        view.put(etc.join(name), MountKind::File(text.to_owned()));
    }
    view.put("/etc/mtab", MountKind::Link("/proc/self/mounts".into()));
}
