//! SaslAuthenticate 0–2, and the bare tokens that stand for it after version 0 of the handshake.

use crate::{
    api::{Reply, prelude::*, ready},
    session::Session,
};

impl Serve for SaslAuthenticateRequest {
    const BLOCKS: bool = true;

    async fn serve(self, context: &Context) -> SaslAuthenticateResponse {
        let result = context.session.continue_login(&context.broker.access, &self.auth_bytes).await;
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
pub(crate) async fn admit_bare(broker: &Arc<Broker>, session: &Session, token: &[u8]) -> Reply {
    let answer = session.continue_login(&broker.access, token).await.ok().map(|(token, _)| {
        Bytes::from([&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat()).into()
    });
    ready(Ok(answer))
}

impl Rule for SaslAuthenticateRequest {
    fn screen(&mut self, _: &Context) -> Verdict<Self::Response> {
        Verdict::Pass
    }
}

register!(Api::plain::<SaslAuthenticateRequest>("SaslAuthenticate"));
