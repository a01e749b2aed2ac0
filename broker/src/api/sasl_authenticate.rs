//! SaslAuthenticate 0–2, and the bare tokens that stand for it after version 0 of the handshake.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};

use super::{Context, Failure, Reply, Serve, Session, ready};
use crate::Broker;

impl Serve for SaslAuthenticateRequest {
    const BLOCKS: bool = true;

    async fn serve(self, context: &Context) -> SaslAuthenticateResponse {
        let result = context.session.continue_login(&context.broker, &self.auth_bytes).await;
        let ((code, message), (token, lifetime_ms)) =
            (Failure::fields(&result), result.unwrap_or_default());
        SaslAuthenticateResponse::default()
            .with_error_code(code)
            .with_error_message(message.or(Some(Default::default())))
            .with_auth_bytes(token.into())
            .with_session_lifetime_ms(lifetime_ms)
    }
}

/// A failure has no reply: the connection just closes.
pub(super) async fn admit_bare(broker: &Arc<Broker>, session: &Session, token: &[u8]) -> Reply {
    let answer = session.continue_login(broker, token).await.ok().map(|(token, _)| {
        Bytes::from([&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat()).into()
    });
    ready(Ok(answer))
}
