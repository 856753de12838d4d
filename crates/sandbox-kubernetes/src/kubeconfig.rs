//! Reads kubeconfigs and the files that they name, however those were saved.

use std::{fmt::Display, fs, path::PathBuf};

use base64::prelude::*;
use kube::Config;
use kube::config::{AuthInfo, Kubeconfig, KubeconfigError};
use outboard_driver::{Error, Result};
use outboard_text::{decode_credential, decode_text};

/// The current context of these files, merged.
pub(super) fn read(files: &[PathBuf]) -> Result<Config> {
    let unusable = |cause: &dyn Display| {
        let names: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
        Error::Unavailable(format!("cannot use {}: {cause}; check KUBECONFIG", names.join(", ")))
    };
    let refused = |cause| match cause {
        // The parser quotes the file, which holds keys.
        KubeconfigError::Parse(_) => unusable(&"it is not a kubeconfig in YAML, saved as UTF-8"),
        cause => unusable(&cause),
    };
    // A missing file is passed over, unless all are missing.
    let any_exists = files.iter().any(|file| file.exists());
    let mut merged = Kubeconfig::default();
    for file in files.iter().filter(|file| file.exists() || !any_exists) {
        // The library panics at UTF-16 that has an odd number of bytes.
        decode_text(&fs::read(file).unwrap_or_default()).map_err(|cause| unusable(&cause))?;
        merged = Kubeconfig::read_from(file).and_then(|it| merged.merge(it)).map_err(refused)?;
    }

    let current = merged.current_context.as_ref();
    let context = merged.contexts.iter().find(|it| Some(&it.name) == current);
    let context = context.and_then(|it| it.context.clone()).unwrap_or_default();
    let cluster = merged.clusters.iter_mut().find(|it| it.name == context.cluster);
    if let Some(cluster) = cluster.and_then(|it| it.cluster.as_mut()) {
        if cluster.proxy_url.is_some() {
            let message =
                "the kubeconfig's `proxy-url` is not supported; give the API server's own address";
            return Err(Error::Unavailable(message.into()));
        }
        embed(&cluster.certificate_authority, &mut cluster.certificate_authority_data)?;
    }
    let user = merged.auth_infos.iter_mut().find(|it| Some(&it.name) == context.user.as_ref());
    if let Some(user) = user.and_then(|it| it.auth_info.as_mut()) {
        embed_credentials(user)?;
    }
    Config::try_from(merged).map_err(refused)
}

fn embed_credentials(user: &mut AuthInfo) -> Result<()> {
    embed(&user.client_certificate, &mut user.client_certificate_data)?;
    embed(&user.client_key, &mut user.client_key_data)?;
    // The library follows a token file as it changes, but fails if it has so much as a line end.
    if let (None, Some(file)) = (&user.token, &user.token_file) {
        let (bytes, token) = read_credential(file)?;
        user.token = (bytes != token.as_bytes()).then(|| token.into());
    }
    Ok(())
}

/// Puts a PEM file in the `-data` field that goes with it, unless that is set.
fn embed<T: From<String>>(file: &Option<String>, data: &mut Option<T>) -> Result<()> {
    if let (Some(file), None) = (file, &data) {
        let (_, pem) = read_credential(file)?;
        if !pem.contains("-----BEGIN ") {
            return Err(unreadable(file, &"it is not in PEM form"));
        }
        *data = Some(BASE64_STANDARD.encode(pem).into());
    }
    Ok(())
}

fn read_credential(file: &str) -> Result<(Vec<u8>, String)> {
    let bytes = fs::read(file).map_err(|cause| unreadable(file, &cause))?;
    let text = decode_credential(&bytes).map_err(|cause| unreadable(file, &cause))?;
    Ok((bytes, text))
}

fn unreadable(file: &str, cause: &dyn Display) -> Error {
    Error::Unavailable(format!("cannot use {file}, which the kubeconfig names: {cause}"))
}

#[cfg(test)]
mod tests {
    use kube::client::ConfigExt;

    use super::*;

    const KUBECONFIG: &str = "
current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}]
clusters: [{name: a, cluster: {server: 'https://a.invalid', certificate-authority: ca.crt}}]
users: [{name: a, user: {tokenFile: token}}]
";
    const AUTHORITY: &str = "-----BEGIN CERTIFICATE-----\nAQID\n-----END CERTIFICATE-----\n";

    fn as_on_windows(text: &str) -> Vec<u8> {
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    fn read_saved(save: fn(&str) -> Vec<u8>) -> Result<Config> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [("config", KUBECONFIG), ("ca.crt", AUTHORITY), ("token", "t0ken\n")] {
            fs::write(folder.path().join(name), save(text)).unwrap();
        }
        read(&[folder.path().join("config")])
    }

    #[test]
    fn the_files_that_a_kubeconfig_names_read_alike_however_they_were_saved() {
        for save in [|text: &str| text.into(), as_on_windows] {
            let config = read_saved(save).unwrap();
            assert_eq!(config.root_cert, Some(vec![vec![1, 2, 3]]));
            assert_eq!(serde_json::to_value(&config.auth_info).unwrap()["token"], "t0ken");
            assert!(config.auth_layer().unwrap().is_some());
        }
    }

    #[test]
    fn a_bare_token_stays_in_its_file_so_that_it_can_be_renewed() {
        assert!(read_saved(|text| text.trim().into()).unwrap().auth_info.token.is_none());
    }

    #[test]
    fn a_line_end_added_to_utf_16_is_named() {
        let error = read_saved(|text| [as_on_windows(text), b"\n".into()].concat()).unwrap_err();
        assert!(error.to_string().contains("line 6 is not valid Unicode"), "{error}");
    }
}
