//! Posts to a service whose URL is as secret as an API key.

use std::time::Duration;

use chaintape_core::{HttpRequest, Transport, text::shorten};
use chaintape_runner::{Upstream, Upstreams};

/// The time allowed for one delivery, including its retries.
const DEADLINE: Duration = Duration::from_secs(20);

chaintape_core::message_error! {
    /// An alert or a measure did not reach its service. The message holds no key.
    DeliveryError
}

pub(crate) async fn post(service: &Upstream, request: HttpRequest) -> Result<(), DeliveryError> {
    let transport = Upstreams::default()
        .connect(service)
        .map_err(|error| error.to_string())?;
    let endpoint = transport.endpoint();
    let answer = tokio::time::timeout(DEADLINE, transport.http(&request)).await;
    match answer
        .map_err(|_| format!("{endpoint} was silent, failing or rate-limited for {DEADLINE:?}"))?
        .map_err(|error| error.to_string())?
    {
        response if (200..300).contains(&response.status) => Ok(()),
        response => {
            let body = endpoint
                .secrets()
                .scrub_message(&String::from_utf8_lossy(&response.body));
            Err(format!(
                "{endpoint} answered {}: {}",
                response.status,
                shorten(body.trim(), 200)
            )
            .into())
        }
    }
}
