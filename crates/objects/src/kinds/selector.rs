//! Label and node selectors.

use model::{Labels, Operator, Requirement, Selector, Symbol};
use serde::Deserialize;

wire! {
    struct LabelSelector {
        match_labels: Labels,
        match_expressions: Vec<Expression>,
    }
    struct NodeSelector {
        node_selector_terms: Vec<NodeSelectorTerm>,
    }
    struct NodeSelectorTerm {
        match_expressions: Vec<Expression>,
        match_fields: Vec<Expression>,
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "UncheckedExpression")]
pub(crate) struct Expression(Requirement);

#[derive(Deserialize)]
struct UncheckedExpression {
    key: Symbol,
    operator: Operator,
    values: Option<Vec<Symbol>>,
}

impl TryFrom<UncheckedExpression> for Expression {
    type Error = &'static str;

    fn try_from(UncheckedExpression { key, operator, values }: UncheckedExpression) -> Result<Self, Self::Error> {
        let values = values.unwrap_or_default();
        match (operator, values.len()) {
            (Operator::In | Operator::NotIn, 0) => Err("In and NotIn need `values`; add at least one"),
            (Operator::Exists | Operator::DoesNotExist, 1..) => {
                Err("Exists and DoesNotExist take no `values`; remove them")
            }
            (Operator::Gt | Operator::Lt, 0 | 2..) => Err("Gt and Lt compare with one number; give exactly one value"),
            _ => Ok(Expression(Requirement { key, operator, values })),
        }
    }
}

fn requirements(expressions: &[Expression]) -> Vec<Requirement> {
    expressions.iter().map(|expression| expression.0.clone()).collect()
}

impl LabelSelector {
    pub fn to_model(&self) -> Selector {
        let mut selector = Selector::matching(&self.match_labels);
        selector.0.extend(requirements(&self.match_expressions));
        selector
    }
}

impl NodeSelector {
    pub fn of_name(name: &Symbol) -> Self {
        let match_fields = vec![Expression(Requirement::equals(&"metadata.name".into(), name))];
        Self { node_selector_terms: vec![NodeSelectorTerm { match_fields, match_expressions: Vec::new() }] }
    }

    pub fn to_model(&self) -> model::NodeSelector {
        let terms = self.node_selector_terms.iter().map(|term| model::NodeSelectorTerm {
            labels: Selector(requirements(&term.match_expressions)),
            name: requirements(&term.match_fields),
        });
        model::NodeSelector(terms.collect())
    }
}

pub fn label_selector(json: &serde_json::Value) -> Option<model::Selector> {
    serde::Deserialize::deserialize(json).ok().map(|selector: LabelSelector| selector.to_model())
}
