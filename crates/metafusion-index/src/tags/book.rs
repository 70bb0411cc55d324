//! The rules as a store keeps them.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::SessionState;
use serde::{Deserialize, Serialize};

use super::pattern::Pattern;
use super::{Rules, TAGS, Tagger};
use crate::storage::{Object, Storage};
use crate::tree::Node;
use crate::{Error, Result};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RuleBook {
    /// It starts at 1, and grows whenever a tag comes, goes or changes its meaning.
    pub edition: u32,
    pub(super) text: String,
    pub(super) tags: BTreeMap<String, Tag>,
    next_id: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Tag {
    /// What the tree counts it under. A tag that changes its meaning gets a new one.
    pub id: u32,
    /// The edition from which it has meant what it does.
    pub since: u32,
    meaning: String,
    /// The fingerprint of each test that implies the tag, and whether the tag implies it too.
    pub tests: Vec<(String, bool)>,
}

impl RuleBook {
    /// The name of its object among a root's attachments.
    pub const NAME: &str = "rules";

    /// The book that follows this one, with other rules.
    pub fn with(&self, rules: &Rules) -> Self {
        let mut by_tag = BTreeMap::<_, Vec<_>>::new();
        rules.rules.iter().for_each(|rule| by_tag.entry(&rule.tag).or_default().push(rule));
        let (mut next_id, mut tags) = (self.next_id, BTreeMap::new());
        for (name, rules) in by_tag {
            let fingerprints = rules
                .iter()
                .map(|it| (Pattern::fingerprint(&it.column, [&it.pattern]), &it.condition));
            let mut fingerprints: Vec<_> = fingerprints.collect();
            fingerprints.sort_unstable();
            let meaning =
                blake3::hash(format!("{fingerprints:?}").as_bytes()).to_hex()[..32].to_owned();
            let is_plain =
                rules.iter().all(|it| it.condition.is_none() && it.column == rules[0].column);
            let whole = is_plain.then(|| {
                Pattern::fingerprint(&rules[0].column, rules.iter().map(|it| &it.pattern))
            });
            let parts = fingerprints.into_iter().filter(|it| it.1.is_none() && rules.len() > 1);
            let tests = whole
                .map(|it| (it, true))
                .into_iter()
                .chain(parts.map(|it| (it.0, false)))
                .collect();
            let old = self.tags.get(name).filter(|old| old.meaning == meaning).cloned();
            next_id += u32::from(old.is_none());
            let tag = old.unwrap_or(Tag { id: next_id, since: self.edition + 1, meaning, tests });
            tags.insert(name.clone(), tag);
        }
        let is_same = self.edition > 0 && next_id == self.next_id && tags.len() == self.tags.len();
        Self {
            edition: self.edition + u32::from(!is_same),
            text: rules.text.clone(),
            tags,
            next_id,
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it is plain data")
    }

    pub(super) fn rules(&self) -> Result<Rules> {
        Rules::unchecked("the store's rules", &self.text)
    }
}

impl Storage {
    pub async fn rule_book(&self, root: &Node) -> Result<Option<RuleBook>> {
        let object: Option<&Object> = root.attachments.get(RuleBook::NAME);
        let Some(object) = object else { return Ok(None) };
        self.read_json(object).await.map(Some)
    }
}

/// What a writer needs to tag new leaves.
pub struct Tagging {
    pub(super) tagger: Tagger,
    pub edition: u32,
    /// The id of each of the tagger's tags.
    pub(super) ids: Vec<u32>,
}

impl Tagging {
    /// Fails for a rule that does not fit `schema`.
    pub fn new(
        book: &RuleBook,
        rules: Option<&Rules>,
        schema: &SchemaRef,
        session: &SessionState,
    ) -> Result<Arc<Self>> {
        if schema.column_with_name(TAGS).is_some() {
            return Err(Error::refused(
                "the source has a column named tags, so it cannot have rules",
            ));
        }
        let tagger = match rules {
            Some(rules) => Tagger::new(rules, schema, session)?,
            None => Tagger::new(&book.rules()?, schema, session)?,
        };
        let ids = book.tags.values().map(|tag| tag.id).collect();
        Ok(Arc::new(Self { tagger, edition: book.edition, ids }))
    }
}
