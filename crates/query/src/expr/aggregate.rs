//! Binds aggregates. Each stands in its expression as a column that the table does not have.

use ninecell_model::expr::{Arithmetic, Expr, Op};
use ninecell_model::reduction::Aggregate;
use ninecell_model::{ColumnId, DataType, InputError, Schema, invalid};
use sqlparser::ast::{self, Expr as Sql};

use super::arithmetic::is_number;
use super::bind::Binder;
use super::functions::arguments;
use super::term::{Term, excerpt};
use super::unsupported;

/// The aggregates of a query, each once. `None` is `count(DISTINCT ...)`.
pub(crate) type Aggregates = Vec<(Option<Aggregate>, Expr)>;

/// The ids that no column of the table has, in order.
pub(crate) fn spare_columns(schema: &Schema) -> impl Iterator<Item = ColumnId> {
    (0..ColumnId::END.0).map(ColumnId).filter(|&id| schema.get(id).is_none())
}

impl Binder<'_> {
    /// Binds a call, if `name` is that of an aggregate.
    pub(super) fn aggregate<'a>(
        &mut self,
        name: &str,
        call: &'a ast::Function,
        tree: &'a Sql,
    ) -> Result<Option<Term<'a>>, InputError> {
        let function = match name {
            "count" => Aggregate::Count,
            "sum" | "avg" => Aggregate::Sum,
            "min" => Aggregate::Min,
            "max" => Aggregate::Max,
            _ => return Ok(None),
        };
        if let Some(clause) = self.clause.replace("another aggregate") {
            return Err(invalid!("the aggregate {} cannot be used in {clause}", excerpt(tree)));
        }
        let (arguments, is_distinct) = arguments(call)?;
        let value = match arguments[..] {
            [Some(value)] => self.bind(value)?,
            [None] if function == Aggregate::Count && !is_distinct => Term::constant(true.into(), tree),
            _ => return Err(invalid!("{name} takes one value, unlike {}", excerpt(tree))),
        };
        self.clause = None;
        let gives = match (function, value.data_type) {
            (Aggregate::Count, _) if !is_distinct => DataType::Int,
            (_, DataType::Json | DataType::Geometry) => {
                return Err(invalid!("{name} cannot use {value}; cast it to text"));
            }
            (Aggregate::Count, _) => DataType::Int,
            (Aggregate::Sum, _) if is_distinct => {
                return Err(unsupported(format_args!("{name}(DISTINCT ...)")));
            }
            (Aggregate::Sum, DataType::Int) => DataType::Decimal { scale: 0 },
            (Aggregate::Sum, own) if !is_number(own) => {
                return Err(invalid!("{name} needs numbers, not {value}"));
            }
            (_, own) => own,
        };
        let value = value.finish()?;
        let mut column = |function, gives| {
            let aggregate = (function, value.clone());
            let place = self.aggregates.iter().position(|known| *known == aggregate).unwrap_or_else(|| {
                self.aggregates.push(aggregate);
                self.aggregates.len() - 1
            });
            let id = spare_columns(self.schema)
                .nth(place)
                .ok_or_else(|| invalid!("there are too many aggregates"))?;
            Ok::<_, InputError>(Term::new(Op::Column(id), gives, tree))
        };
        let term = column((!is_distinct || function != Aggregate::Count).then_some(function), gives)?;
        if name == "avg" {
            return term
                .calculate(Arithmetic::Divide, column(Some(Aggregate::Count), DataType::Int)?)
                .map(Some);
        }
        Ok(Some(term))
    }
}
