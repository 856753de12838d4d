//! One connection to a server, in whichever version of the protocol it speaks.

mod http;
mod program;

use std::error::Error;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, ClientCapabilities, ClientConfig, ClientRequest, Implementation,
    ListToolsRequest, PaginatedRequestParams, ProtocolVersion,
};
use rmcp::service::{ClientInitializeError, RunningService};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ClientCacheConfig, ClientLifecycleMode, ClientServiceExt, RoleClient, ServiceError};
use serde_json::{Map, Value, json};

use self::program::Program;
use super::{Failure, Result, Settings};

/// Of one message from a server.
const MAX_MESSAGE: usize = 8 << 20;
const TOO_LARGE: &str = "answered with over 8 MiB, which was dropped";
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// Dropping it disconnects, and kills the program.
pub(super) struct Connection {
    service: RunningService<RoleClient, ClientConfig>,
    program: Option<Program>,
}

impl Connection {
    pub(super) async fn open(settings: &Settings) -> Result<Self> {
        // Some older servers exit at a request that they do not know, instead of refusing it.
        let newest = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: None,
        };
        match Self::open_with(settings, newest).await {
            Err(Failure::Broken(_)) => {
                Self::open_with(settings, ClientLifecycleMode::Initialize).await
            }
            outcome => outcome,
        }
    }

    async fn open_with(settings: &Settings, mode: ClientLifecycleMode) -> Result<Self> {
        let name = Implementation::new("outboard", env!("CARGO_PKG_VERSION"));
        let client = ClientConfig::new(ClientCapabilities::default(), name)
            .with_protocol_version(ProtocolVersion::V_2025_11_25);
        let (opened, program) = match &settings.command {
            Some(command) => {
                let (program, output, input) = Program::start(command, settings)?;
                let pipes =
                    AsyncRwTransport::new_client(output, input).with_max_line_length(MAX_MESSAGE);
                (client.serve_with_lifecycle(pipes, mode).await, Some(program))
            }
            None => (client.serve_with_lifecycle(http::transport(settings)?, mode).await, None),
        };
        match opened {
            Ok(service) => {
                service.set_response_cache_config(ClientCacheConfig::disabled()).await;
                Ok(Self { service, program })
            }
            Err(error) => Err(explain(program.as_ref(), failure_to_open(error)).await),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.service.is_transport_closed()
    }

    pub(super) fn instructions(&self) -> Option<String> {
        self.service.peer_info()?.instructions.clone()
    }

    /// As plain JSON, so that one malformed tool does not make the others unreadable.
    pub(super) async fn list_page(&self, cursor: Option<String>) -> Result<Value> {
        let params = cursor.map(|it| PaginatedRequestParams::default().with_cursor(Some(it)));
        let request = ListToolsRequest { params, ..ListToolsRequest::default() };
        let answer = self.service.send_request(ClientRequest::ListToolsRequest(request)).await;
        Ok(json!(self.answer(answer).await?))
    }

    pub(super) async fn call(&self, tool: &str, arguments: Map<String, Value>) -> Result<Value> {
        let mut request = CallToolRequestParams::new(tool.to_owned());
        request.arguments = Some(arguments);
        Ok(json!(self.answer(self.service.call_tool(request).await).await?))
    }

    pub(super) async fn close(&self) {
        self.service.cancellation_token().cancel();
        if let Some(program) = &self.program {
            program.stop(EXIT_TIMEOUT).await;
        }
    }

    async fn answer<T>(&self, outcome: Result<T, ServiceError>) -> Result<T> {
        let failure = match outcome {
            Ok(answer) => return Ok(answer),
            Err(ServiceError::McpError(error)) => {
                let details = error.data.map(|data| format!(" {data}")).unwrap_or_default();
                Failure::Refused(format!("answered: {}{details}", error.message))
            }
            Err(ServiceError::ResponseTooLarge { .. }) => Failure::Unusable(TOO_LARGE.into()),
            Err(ServiceError::TransportSend(failure)) => failure_to_send(&*failure.error),
            // The library does not tell these two apart.
            Err(ServiceError::TransportClosed) => {
                Failure::Broken("broke off its answer, or answered with over 8 MiB".into())
            }
            Err(error) => Failure::Unusable(format!("gave no usable answer: {error}")),
        };
        Err(explain(self.program.as_ref(), failure).await)
    }
}

fn failure_to_open(error: ClientInitializeError) -> Failure {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => failure_to_open(*fallback),
        ClientInitializeError::TransportError { error, .. } => failure_to_send(&*error.error),
        ClientInitializeError::ResponseTooLarge { .. } => Failure::Refused(TOO_LARGE.into()),
        error => Failure::Broken(format!("did not start: {error}")),
    }
}

fn failure_to_send(error: &(dyn Error + 'static)) -> Failure {
    match error.downcast_ref() {
        Some(error) => http::classify(error),
        None => Failure::Broken(format!("broke off: {error}")),
    }
}

/// How a program ended says more than the broken pipe.
async fn explain(program: Option<&Program>, failure: Failure) -> Failure {
    let (Some(program), Failure::Broken(_)) = (program, &failure) else { return failure };
    program.exit(EXIT_TIMEOUT).await.map_or(failure, Failure::Broken)
}
