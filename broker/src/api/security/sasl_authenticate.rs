//! SaslAuthenticate 0–2, and the bare tokens that stand for it after version 0 of the handshake.

use crate::{
    api::{Reply, prelude::*, ready},
    session::Session,
};

impl Serve for SaslAuthenticateRequest {
    const BLOCKS: bool = true;

    fn screen(&mut self, _: &Context) -> Verdict<Self::Response> {
        Verdict::Pass
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let result = context.session.continue_login(&context.broker.access, &self.auth_bytes).await;
        let answer = with_outcome!(Self::Response::default(), result.as_ref().err(), or_empty);
        let (token, lifetime_ms) = result.unwrap_or_default();
        answer.with_auth_bytes(token.into()).with_session_lifetime_ms(lifetime_ms)
    }
}

/// A failure has no reply: the connection just closes.
pub(crate) async fn admit_bare(broker: &Arc<Broker>, session: &Session, token: &[u8]) -> Reply {
    let answer = session.continue_login(&broker.access, token).await.ok().map(|(token, _)| {
        Bytes::from([&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat()).into()
    });
    ready(Ok(answer))
}

register!(Api::plain::<SaslAuthenticateRequest>("SaslAuthenticate"));
