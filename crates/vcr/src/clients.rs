//! A [`Vcr`](crate::Vcr) as the transport of other libraries' providers.

#[cfg(feature = "ethers")]
pub use self::for_ethers::EthersError;

#[cfg(feature = "alloy")]
mod for_alloy {
    use std::task::{Context, Poll};

    use alloy_json_rpc::{RequestPacket, ResponsePacket};
    use alloy_rpc_client::RpcClient;
    use alloy_transport::{TransportError, TransportErrorKind, TransportFut};
    use chaintape_core::Headers;

    use crate::{Vcr, jsonrpc::Message};

    impl Vcr {
        /// A client for `ProviderBuilder::connect_client`.
        pub fn alloy_client(&self) -> RpcClient {
            RpcClient::new(self.clone(), self.player().is_some())
        }
    }

    impl tower::Service<RequestPacket> for Vcr {
        type Response = ResponsePacket;
        type Error = TransportError;
        type Future = TransportFut<'static>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), TransportError>> {
            Poll::Ready(Ok(()))
        }

        fn call(&mut self, packet: RequestPacket) -> Self::Future {
            let vcr = self.clone();
            Box::pin(async move {
                let body = serde_json::to_vec(&packet).map_err(TransportError::ser_err)?;
                let message = Message::parse(&body)
                    .ok_or_else(|| TransportErrorKind::custom_str("the batch is empty"))?;
                let reply = message.answer(&vcr, "", &Headers::default()).await;
                serde_json::from_str(&reply)
                    .map_err(|error| TransportError::deser_err(error, reply))
            })
        }
    }
}

#[cfg(feature = "ethers")]
mod for_ethers {
    use std::fmt::Debug;

    use async_trait::async_trait;
    use chaintape_core::{RawJson, RpcCall, RpcReply, Transport, TransportError};
    use ethers::providers::{JsonRpcClient, JsonRpcError, ProviderError, RpcError};
    use serde::{Serialize, de::DeserializeOwned};

    use crate::Vcr;

    /// Why an ethers provider's request failed.
    #[derive(Debug, thiserror::Error)]
    pub enum EthersError {
        /// The node's own error, such as a revert.
        #[error(transparent)]
        Rpc(JsonRpcError),
        /// The request or result is not what ethers expects.
        #[error(transparent)]
        Json(#[from] serde_json::Error),
        /// There is no answer.
        #[error(transparent)]
        Transport(#[from] TransportError),
    }

    impl RpcError for EthersError {
        fn as_error_response(&self) -> Option<&JsonRpcError> {
            if let Self::Rpc(error) = self {
                Some(error)
            } else {
                None
            }
        }

        fn as_serde_error(&self) -> Option<&serde_json::Error> {
            if let Self::Json(error) = self {
                Some(error)
            } else {
                None
            }
        }
    }

    impl From<EthersError> for ProviderError {
        fn from(error: EthersError) -> Self {
            Self::JsonRpcClientError(Box::new(error))
        }
    }

    #[async_trait]
    impl JsonRpcClient for Vcr {
        type Error = EthersError;

        async fn request<T, R>(&self, method: &str, params: T) -> Result<R, EthersError>
        where
            T: Debug + Serialize + Send + Sync,
            R: DeserializeOwned + Send,
        {
            let params = Some(RawJson::encode(&params)?).filter(|params| !params.is_null());
            match self
                .call(RpcCall::new(
                    method,
                    params.unwrap_or_else(|| serde_json::json!([]).into()),
                ))
                .await?
            {
                RpcReply::Result(result) => Ok(result.decode()?),
                RpcReply::Error(error) => Err(EthersError::Rpc(error.raw.decode()?)),
            }
        }
    }
}
