//! JoinGroup 0–9. Unlike Kafka, it limits the size of what one member brings.

use alluvion_config::Settings;

use super::{MAX_MEMBER_BYTES, MAX_STRING_BYTES};
use crate::api::prelude::*;

const MAX_PROTOCOLS: usize = 32;

impl Serve for JoinGroupRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        whole(context.demand(Read, (Kind::Group, &self.group_id)), |code| {
            let protocol = (context.version < 7).then(Default::default);
            JoinGroupResponse::default().with_error_code(code).with_protocol_name(protocol)
        })
    }

    async fn serve(self, context: &Context) -> Self::Response {
        join(context, self).await
    }
}

async fn join(context: &Context, mut request: JoinGroupRequest) -> JoinGroupResponse {
    let (broker, version, caller) = (&context.broker, context.version, context.caller());
    if version == 0 {
        request.rebalance_timeout_ms = request.session_timeout_ms;
    }
    let failed = |error: ResponseError| JoinGroupResponse::default().with_error_code(error.code());
    let mut response = match check(&request, &broker.controller.settings()) {
        Err(error) => failed(error).with_member_id(request.member_id),
        Ok(()) => {
            let id = request.group_id.clone();
            let joined = broker.await_coordinator(&id, move |it, world, reply| {
                it.join(world, &request, &caller, reply)
            });
            joined.await.unwrap_or_else(failed)
        }
    };
    let name = response.protocol_name.take().unwrap_or_default();
    response.protocol_name = (version < 7 || !name.is_empty()).then_some(name);
    if version < 5 {
        response.members.iter_mut().for_each(|member| member.group_instance_id = None);
    }
    response
}

fn check(request: &JoinGroupRequest, settings: &Settings) -> Result<(), ResponseError> {
    if !(1..=MAX_STRING_BYTES).contains(&request.group_id.len()) {
        return Err(InvalidGroupId);
    }
    let allowed = settings.group_min_session_timeout..=settings.group_max_session_timeout;
    let session = u64::try_from(request.session_timeout_ms).map(Duration::from_millis);
    if !session.is_ok_and(|session| allowed.contains(&session)) {
        return Err(InvalidSessionTimeout);
    }
    let protocols = &request.protocols;
    let names = protocols.iter().map(|protocol| &protocol.name).chain(&request.group_instance_id);
    let mut strings = names.chain([&request.protocol_type, &request.member_id]);
    let fits = protocols.len() <= MAX_PROTOCOLS
        && strings.all(|string| string.len() <= MAX_STRING_BYTES)
        && protocols.iter().map(|it| it.metadata.len()).sum::<usize>() <= MAX_MEMBER_BYTES;
    if fits { Ok(()) } else { Err(InvalidRequest) }
}

register!(Api::plain::<JoinGroupRequest>("JoinGroup"));
