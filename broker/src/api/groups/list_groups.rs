//! ListGroups 0–5: the groups that this broker coordinates.

use crate::api::prelude::*;

impl Serve for ListGroupsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        if context.may(Describe, THE_CLUSTER) {
            return Verdict::Pass;
        }
        amend(|context, response: &mut Self::Response| {
            response.groups.retain(|group| context.may(Describe, (Kind::Group, &group.group_id)))
        })
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        let groups = match broker.coordinators.list(|it, _| it.list().collect()).await {
            Ok(groups) => groups.into_iter(),
            Err(error) => return ListGroupsResponse::default().with_error_code(error.code()),
        };
        let (states, types) = (Filter::new(&self.states_filter), Filter::new(&self.types_filter));
        let groups =
            groups.filter(|it| states.passes(&it.group_state) && types.passes(&it.group_type));
        ListGroupsResponse::default().with_groups(groups.collect())
    }
}

struct Filter(BTreeSet<String>);

impl Filter {
    fn new(names: &[StrBytes]) -> Self {
        Self(names.iter().map(|name| name.trim().to_lowercase()).collect())
    }

    fn passes(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.contains(&name.to_lowercase())
    }
}

register!(Api::plain::<ListGroupsRequest>("ListGroups"));
