//! SaslHandshake 0–1. After version 0, the login's tokens come bare.

use crate::api::prelude::*;

impl Serve for SaslHandshakeRequest {
    const BLOCKS: bool = true;

    async fn serve(self, context: &Context) -> SaslHandshakeResponse {
        let begun = context.session.begin_login(&self.mechanism, context.version == 0);
        let offered = context.session.listener.mechanisms.iter();
        let offered = offered.filter(|_| begun != Err(ResponseError::IllegalSaslState));
        SaslHandshakeResponse::default()
            .with_error_code(code(&begun))
            .with_mechanisms(offered.map(text).collect())
    }
}

impl Rule for SaslHandshakeRequest {
    fn screen(&mut self, _: &Context) -> Verdict<Self::Response> {
        Verdict::Pass
    }
}

register!(Api::plain::<SaslHandshakeRequest>("SaslHandshake"));
