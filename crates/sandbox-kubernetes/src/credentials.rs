//! Finds the cluster and the credentials, as `kubectl` would.

use std::{path::PathBuf, time::Duration};

use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::{Client, Config, client::ConfigExt};
use outboard_driver::{Context, Error, Result, remote::digest};
use tower::{BoxError, ServiceBuilder};

use super::kubeconfig;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// An authenticated client of an API server.
#[derive(Clone)]
pub(super) struct Credentials {
    pub client: Client,
    pub url: String,
    /// Identifies the cluster: a digest of its authority's certificate, or else of its address.
    pub identity: String,
}

impl Credentials {
    /// Blocks: it reads files, and may run a kubeconfig's credential plugin.
    pub(super) fn find(context: &Context) -> Result<Self> {
        let config = match kubeconfig_files(context) {
            Some(files) => kubeconfig::read(&files)?,
            None if context.variable("KUBERNETES_SERVICE_HOST").is_some() => Config::incluster()
                .map_err(|cause| {
                    Error::Unavailable(format!(
                        "cannot use this pod's service account: {cause}; mount its token, or set KUBECONFIG"
                    ))
                })?,
            None => {
                let message = "there is no kubeconfig, and this is not a pod; set KUBECONFIG";
                return Err(Error::Unavailable(message.into()));
            }
        };
        let client = client(&config).map_err(|cause| {
            Error::Unavailable(format!(
                "cannot use the credentials for Kubernetes: {cause}; check that `kubectl version` works"
            ))
        })?;
        let (host, port) = (config.cluster_url.host(), config.cluster_url.port());
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let url = format!("{}{port}", host.unwrap_or_default());
        let authority = config.root_cert.iter().flatten().next();
        let identity = digest(authority.map_or(url.as_bytes(), Vec::as_slice));
        Ok(Self { client, url, identity })
    }
}

fn kubeconfig_files(context: &Context) -> Option<Vec<PathBuf>> {
    if let Some(list) = context.variable("KUBECONFIG") {
        return Some(std::env::split_paths(&list).collect());
    }
    let usual = PathBuf::from(context.variable("HOME")?).join(".kube/config");
    usual.exists().then(|| vec![usual])
}

/// The library's own client logs each failed attempt as an error, and lets the kernel delay small frames.
fn client(config: &Config) -> kube::Result<Client> {
    // Without a provider, making a TLS client panics. This fails only if the program has installed its own.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}
