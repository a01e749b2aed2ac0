//! Kafka's ACLs: what they are, and what they allow.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
    ops::Bound,
    str::FromStr,
};

use serde::{Deserialize, Serialize};

/// The name of the one resource of kind [`Kind::Cluster`].
pub const CLUSTER: &str = "kafka-cluster";
pub const WILDCARD: &str = "*";

/// Declares an enum with Kafka's numbers, and the names that people use.
macro_rules! coded {
    ($name:ident { $($variant:ident = $code:literal $text:literal),* $(,)? }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name { $($variant = $code),* }

        impl $name {
            pub fn from_code(code: i8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(match self { $(Self::$variant => $text),* })
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let bare = |text: &str| text.replace(['-', '_'], "").to_lowercase();
                let found = [$(($text, Self::$variant)),*].into_iter().find(|(name, _)| bare(name) == bare(text));
                found.map(|(_, value)| value).ok_or(format!("expected one of {}", [$($text),*].join(", ")))
            }
        }
    };
}

coded!(Kind {
    Topic = 2 "topic", Group = 3 "group", Cluster = 4 "cluster",
    TransactionalId = 5 "transactional-id", DelegationToken = 6 "delegation-token", User = 7 "user",
});
coded!(Pattern { Literal = 3 "literal", Prefixed = 4 "prefixed" });
coded!(Permission { Deny = 2 "deny", Allow = 3 "allow" });
coded!(Operation {
    All = 2 "all", Read = 3 "read", Write = 4 "write", Create = 5 "create", Delete = 6 "delete",
    Alter = 7 "alter", Describe = 8 "describe", ClusterAction = 9 "cluster-action",
    DescribeConfigs = 10 "describe-configs", AlterConfigs = 11 "alter-configs",
    IdempotentWrite = 12 "idempotent-write", CreateTokens = 13 "create-tokens",
    DescribeTokens = 14 "describe-tokens", TwoPhaseCommit = 15 "two-phase-commit",
});

/// Who may do what, or may not.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    pub principal: String,
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub kind: Kind,
    pub pattern: Pattern,
    pub name: String,
    pub entry: Entry,
}

impl fmt::Display for Acl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, pattern, name, entry: Entry { principal, host, operation, permission } } =
            self;
        write!(
            formatter,
            "{permission} {principal} from {host} to {operation} {pattern} {kind} {name}"
        )
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Caller<'a> {
    /// The principal, without its `User:`.
    pub user: &'a str,
    pub host: IpAddr,
}

impl Entry {
    /// An allowance implies the lesser operations, and a denial does not.
    fn applies(&self, caller: Caller<'_>, asked: Operation) -> bool {
        use Operation::*;
        let implied = matches!(
            (self.operation, asked),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        let covers = [All, asked].contains(&self.operation)
            || (implied && self.permission == Permission::Allow);
        let user = self.principal.strip_prefix("User:");
        covers
            && user.is_some_and(|user| user == WILDCARD || user == caller.user)
            && (self.host == WILDCARD
                || network(&self.host).is_some_and(|it| it.contains(&caller.host)))
    }
}

/// An ACL's host: an IP address, or a CIDR block.
pub fn network(host: &str) -> Option<ipnet::IpNet> {
    host.parse().ok().or_else(|| Some(host.parse::<IpAddr>().ok()?.to_canonical().into()))
}

type ByName = BTreeMap<String, BTreeSet<Entry>>;

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acls(BTreeMap<(Kind, Pattern), ByName>);

/// The entries under every name that `name` begins with. Each step skips all that cannot match.
fn prefixes<'a>(names: &'a ByName, name: &'a str) -> impl Iterator<Item = &'a BTreeSet<Entry>> {
    let mut upto = Bound::Included(name);
    std::iter::from_fn(move || {
        loop {
            let (prefix, entries) = names.range::<str, _>((Bound::Unbounded, upto)).next_back()?;
            if name.starts_with(prefix) {
                upto = Bound::Excluded(prefix);
                return Some(entries);
            }
            let shared = name.chars().zip(prefix.chars()).take_while(|(a, b)| a == b);
            upto = Bound::Included(&name[..shared.map(|(letter, _)| letter.len_utf8()).sum()]);
        }
    })
}

impl Acls {
    pub fn insert(&mut self, Acl { kind, pattern, name, entry }: Acl) {
        self.0.entry((kind, pattern)).or_default().entry(name).or_default().insert(entry);
    }

    pub fn remove(&mut self, acl: &Acl) {
        let Some(names) = self.0.get_mut(&(acl.kind, acl.pattern)) else { return };
        if names.get_mut(&acl.name).is_some_and(|all| all.remove(&acl.entry) && all.is_empty()) {
            names.remove(&acl.name);
        }
    }

    pub fn count(&self) -> usize {
        self.0.values().flat_map(ByName::values).map(BTreeSet::len).sum()
    }

    /// Sorted by resource.
    pub fn iter(&self) -> impl Iterator<Item = Acl> {
        self.0.iter().flat_map(|(&(kind, pattern), names)| {
            names.iter().flat_map(move |(name, entries)| {
                let acl = move |entry| Acl { kind, pattern, name: name.clone(), entry };
                entries.iter().cloned().map(acl)
            })
        })
    }

    fn governing<'a>(&'a self, kind: Kind, name: &'a str) -> impl Iterator<Item = &'a Entry> {
        let of = |pattern| self.0.get(&(kind, pattern)).into_iter();
        let literal =
            of(Pattern::Literal).flat_map(move |names| [names.get(name), names.get(WILDCARD)]);
        literal
            .flatten()
            .chain(of(Pattern::Prefixed).flat_map(|names| prefixes(names, name)))
            .flatten()
    }

    /// A denial beats any allowance. `None` if the resource has no ACL at all, for anyone.
    pub fn allow(
        &self,
        caller: Caller<'_>,
        operation: Operation,
        kind: Kind,
        name: &str,
    ) -> Option<bool> {
        let mut entries = self.governing(kind, name).peekable();
        entries.peek()?;
        let verdict =
            entries.filter(|it| it.applies(caller, operation)).map(|it| it.permission).min();
        Some(verdict == Some(Permission::Allow))
    }

    /// Whether there is a name, in use or not, for which the operation is allowed.
    pub fn allow_some(&self, caller: Caller<'_>, operation: Operation, kind: Kind) -> bool {
        let patterns = self.0.iter().filter(|((of, _), _)| *of == kind);
        patterns.into_iter().any(|((_, pattern), names)| {
            let mut own =
                names.iter().filter(|(_, all)| all.iter().any(|it| it.applies(caller, operation)));
            own.any(|(name, _)| {
                // A prefix also covers longer names, which the denial of a literal does not.
                let longer = if *pattern == Pattern::Prefixed { "\0" } else { "" };
                self.allow(caller, operation, kind, &format!("{name}{longer}")) == Some(true)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Operation::*, *};

    /// Each line is: permission, user, host, operation, pattern, topic.
    fn acls(lines: &[&str]) -> Acls {
        let mut acls = Acls::default();
        for line in lines {
            let word: Vec<_> = line.split(' ').collect();
            let entry = Entry {
                permission: word[0].parse().unwrap(),
                principal: format!("User:{}", word[1]),
                host: word[2].into(),
                operation: word[3].parse().unwrap(),
            };
            let (pattern, name) = (word[4].parse().unwrap(), word[5].into());
            acls.insert(Acl { kind: Kind::Topic, pattern, name, entry });
        }
        acls
    }

    const ANN: Caller<'_> = Caller { user: "ann", host: IpAddr::V6(std::net::Ipv6Addr::LOCALHOST) };

    #[test]
    fn a_denial_wins_and_only_an_allowance_implies() {
        let acls = acls(&[
            "allow ann * read prefixed a",
            "allow bob * all prefixed aa",
            "deny * 0:0:0:0:0:0:0:1 read prefixed ab",
            "deny ann 10.0.0.0/8 all prefixed aç",
            "allow * ::/64 alter-configs literal x",
        ]);
        let allow = |operation, name| acls.allow(ANN, operation, Kind::Topic, name);
        for name in ["a", "aab", "ac", "aça", "aé"] {
            let got = (allow(Read, name), allow(Write, name));
            assert_eq!(got, (Some(true), Some(false)), "{name}");
        }
        assert_eq!((allow(Read, "abc"), allow(Describe, "abc")), (Some(false), Some(true)));
        assert_eq!((allow(DescribeConfigs, "x"), allow(Describe, "x")), (Some(true), Some(false)));
        assert_eq!((allow(Read, "xy"), allow(Read, "")), (None, None));
        assert_eq!(acls.allow(ANN, Read, Kind::Group, "a"), None);
    }

    #[test]
    fn some_topic_is_writable_unless_every_allowance_is_overruled() {
        let some = |lines| acls(lines).allow_some(ANN, Write, Kind::Topic);
        assert!(some(&["allow ann * write prefixed a", "deny ann * write literal a"]));
        assert!(some(&["allow * * all literal *", "deny ann * write prefixed a"]));
        assert!(!some(&["allow ann * write literal ab", "deny ann * write prefixed a"]));
        assert!(!some(&["allow ann * write prefixed a", "deny ann * all literal *"]));
        assert!(!some(&["allow bob * write literal a"]));
    }
}
