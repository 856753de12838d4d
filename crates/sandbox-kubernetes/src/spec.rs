//! Turns settings into the descriptions of a pod and a claim.

use outboard_driver::guest::SOCKET;
use outboard_driver::remote::{ID_LABEL, LOCATION_LABEL, STORE_LABEL, digest};
use outboard_driver::{Network, Result, Settings, Target, User};
use serde_json::{Value, json};

use super::program::{self, LOADER};
use super::{Kubernetes, isolation, template};

pub(super) const CONTAINER: &str = "sandbox";
/// An annotation: the lease of whoever made the object.
pub(super) const LEASE: &str = "outboard.lease";
const WORKSPACE: &str = "/workspace";
const HOME: &str = "/outboard/home";
const NOBODY: u32 = 65534;

/// That of both the pod and the claim.
pub(super) fn name(id: &str) -> String {
    format!("outboard-{}", id.replace('_', "-"))
}

/// The text itself, or its digest where Kubernetes would not take it as a label's value.
pub(super) fn label_value(label: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let fits = label.len() <= 63 && label.starts_with(is_plain) && label.ends_with(is_plain);
    if fits && label.chars().all(|c| is_plain(c) || "-_.".contains(c)) {
        return label.to_owned();
    }
    digest(label.as_bytes())
}

/// The user and group behind a `user` such as `1000`, `1000:1000` or `root`. A pod takes no other names.
pub(super) fn numeric_user(user: &str) -> Option<(u32, Option<u32>)> {
    let id = |text: &str| if text == "root" { Some(0) } else { text.parse().ok() };
    match user.split_once(':') {
        Some((user, group)) => Some((id(user)?, Some(id(group)?))),
        None => Some((id(user)?, None)),
    }
}

pub(super) fn claim(driver: &Kubernetes, target: &Target) -> Value {
    let own = target.settings.disk_mb.map(|megabytes| format!("{megabytes}Mi"));
    let size = own.as_deref().or(driver.settings.storage_size.as_deref()).unwrap_or("10Gi");
    json!({
        "metadata": metadata(driver, target),
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": driver.settings.storage_class,
            "resources": { "requests": { "storage": size } },
        },
    })
}

pub(super) fn pod(driver: &Kubernetes, target: &Target) -> Result<Value> {
    let settings = &target.settings;
    let mut pod = driver.settings.pod_template.clone().unwrap_or_else(|| json!({}));
    template::require(&mut pod, required(driver, target)?)?;
    // Most sandboxes idle, so each reserves little. With no request it would reserve its caps.
    let requests = json!({
        "cpu": format!("{}m", millicores(settings).unwrap_or(u32::MAX).min(25)),
        "memory": format!("{}Mi", settings.memory_mb.map_or(128, |cap| cap / 4)),
    });
    let suggested = json!({ "spec": {
        "hostname": "sandbox",
        "terminationGracePeriodSeconds": 3,
        "securityContext": { "fsGroup": NOBODY, "seccompProfile": { "type": "RuntimeDefault" } },
        "containers": [{ "name": CONTAINER, "resources": { "requests": requests } }],
    }});
    template::add_defaults(&mut pod, suggested);
    if settings.network != Network::Direct {
        // The policy drops queries to the cluster's DNS, so a look-up would hang where it should fail.
        let nowhere = json!({ "dnsPolicy": "None", "dnsConfig": { "nameservers": ["127.0.0.1"] } });
        template::add_defaults(&mut pod, json!({ "spec": nowhere }));
    }
    if target.fresh {
        let first = folder_maker(&pod);
        template::require(&mut pod, json!({ "spec": { "initContainers": [first] } }))?;
        // The template's own may use the folders.
        if let Some(containers) = pod["spec"]["initContainers"].as_array_mut() {
            containers.rotate_right(1);
        }
    }
    Ok(pod)
}

/// What a template cannot change. A null leaves the field unset.
fn required(driver: &Kubernetes, target: &Target) -> Result<Value> {
    let (settings, program) = (&target.settings, driver.program()?);
    let (user, group) = match &settings.user {
        User::Unprivileged => (Some(NOBODY), Some(NOBODY)),
        User::OfImage => (None, None),
        User::Named(name) => {
            numeric_user(name).map_or((Some(NOBODY), None), |it| (Some(it.0), it.1))
        }
    };
    let capabilities =
        settings.capabilities.as_ref().map(|kept| json!({ "drop": ["ALL"], "add": kept }));
    let container = json!({
        "name": CONTAINER,
        "image": driver.image(settings)?,
        "command": [LOADER],
        "args": ["serve", "--socket", SOCKET, "--workspace", WORKSPACE, "--home", HOME],
        "workingDir": "/",
        // Only the loader and the guest write to the log, and only why they could not start.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": { "limits": {
            "memory": settings.memory_mb.map(|cap| format!("{cap}Mi")),
            "cpu": millicores(settings).map(|cap| format!("{cap}m")),
        }},
        "securityContext": {
            "runAsUser": user,
            "runAsGroup": group,
            "runAsNonRoot": user.map(|user| user != 0),
            "allowPrivilegeEscalation": !settings.no_new_privileges,
            "readOnlyRootFilesystem": settings.read_only,
            "capabilities": capabilities,
        },
        "volumeMounts": [
            program_mount(),
            { "name": "outboard-files", "mountPath": WORKSPACE, "subPath": "workspace" },
            { "name": "outboard-files", "mountPath": HOME, "subPath": "home" },
            { "name": "outboard-tmp", "mountPath": "/tmp" },
        ],
    });
    // Files in /tmp count as memory and outlive a killed command, so they must leave room.
    let tmp_size = settings.memory_mb.map(|cap| format!("{}Mi", cap / 2));
    let mut metadata = metadata(driver, target);
    metadata["labels"][isolation::LABEL] = isolation::label_for(&settings.network).into();
    Ok(json!({
        "metadata": metadata,
        "spec": {
            // A pod is one boot.
            "restartPolicy": "Never",
            "runtimeClassName": driver.settings.runtime_class_name,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "hostNetwork": false,
            "hostPID": false,
            "shareProcessNamespace": false,
            "nodeSelector": { "kubernetes.io/os": "linux", "kubernetes.io/arch": program.architecture },
            // Otherwise each wake would make every file writable by the group.
            "securityContext": { "fsGroupChangePolicy": "OnRootMismatch" },
            "containers": [container],
            "volumes": [
                { "name": "outboard-program", "projected": program.projection() },
                { "name": "outboard-files", "persistentVolumeClaim": { "claimName": name(&target.id) } },
                { "name": "outboard-tmp", "emptyDir": { "medium": "Memory", "sizeLimit": tmp_size } },
            ],
        },
    }))
}

/// The kubelet would make the folders too, but as root's, and git refuses to work in another user's folder.
fn folder_maker(pod: &Value) -> Value {
    let mut containers = pod["spec"]["containers"].as_array().into_iter().flatten();
    let main = containers.find(|it| it["name"] == CONTAINER).unwrap_or(&Value::Null);
    let mut maker = json!({
        "name": "outboard-folders",
        "command": [LOADER, "mkdir", "/outboard/files/workspace", "/outboard/files/home"],
        "volumeMounts": [program_mount(), { "name": "outboard-files", "mountPath": "/outboard/files" }],
    });
    let copied =
        "image imagePullPolicy resources securityContext terminationMessagePolicy workingDir";
    for field in copied.split(' ') {
        maker[field] = main[field].clone();
    }
    maker
}

fn program_mount() -> Value {
    json!({ "name": "outboard-program", "mountPath": program::FOLDER, "readOnly": true })
}

fn metadata(driver: &Kubernetes, target: &Target) -> Value {
    json!({
        "name": name(&target.id),
        "labels": { STORE_LABEL: driver.label, LOCATION_LABEL: target.location, ID_LABEL: target.id },
        "annotations": { LEASE: target.lease.to_string() },
    })
}

fn millicores(settings: &Settings) -> Option<u32> {
    settings.cpus.map(|cpus| (cpus * 1000.0).round() as u32)
}
