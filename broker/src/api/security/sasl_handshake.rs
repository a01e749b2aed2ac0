//! SaslHandshake 0–1. After version 0, the login's tokens come bare.

use crate::api::prelude::*;

impl Serve for SaslHandshakeRequest {
    const BLOCKS: bool = true;

    fn screen(&mut self, _: &Context) -> Verdict<Self::Response> {
        Verdict::Pass
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let begun = context.session.begin_login(&self.mechanism, context.version == 0);
        let offered = context.session.listener.mechanisms.iter();
        let offered = offered.filter(|_| begun != Err(IllegalSaslState));
        SaslHandshakeResponse::default()
            .with_error_code(code(&begun))
            .with_mechanisms(offered.map(text).collect())
    }
}

register!(Api::plain::<SaslHandshakeRequest>("SaslHandshake"));
