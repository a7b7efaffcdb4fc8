//! Updates, which change only the columns that they name.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use ninecell_geo::Point;
use ninecell_model::wire::Change;
use ninecell_model::{Batch, ColumnBuilder, ColumnId, Expiry, Id, InputError, Schema, Value, invalid};

use crate::row::{push_id, settable, typed};
use crate::write::{timed_out, unsent};
use crate::{Outcome, Outcomes, Result, Table};

/// How many kinds of update of one batch are under way at once.
const SHAPES_AT_ONCE: usize = 256;

type Fields = Vec<(Cow<'static, str>, Value)>;

/// A change to some columns of one row.
///
/// ```
/// use ninecell_client::{DataType, Outcome, Point, Schema, Update};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = ninecell_cluster::Embedded::start().await?;
/// # let client = ninecell_client::Client::connect(cluster.folder())?;
/// let columns = [("status", DataType::Text), ("seen", DataType::Int)];
/// let couriers = client.create_table("couriers", Schema::points(("id", DataType::Int), columns)?).await?;
///
/// // A fix keeps the status, and gives way to a fresher one.
/// let here = Point::new(13.41, 52.52)?;
/// let fix = |seen: i64| {
///     Update::new(7).position(here).set("seen", seen).condition("new.seen > seen").or_insert([("status", "free")])
/// };
/// assert_eq!(couriers.update(fix(20)).await?, Outcome::Inserted);
/// assert_eq!(couriers.update(fix(10)).await?, Outcome::ConditionFailed);
///
/// // Of two dispatchers, one gets the courier.
/// let claim = || couriers.update(Update::new(7).set("status", "busy").condition("status = 'free'"));
/// assert_eq!([claim().await?, claim().await?], [Outcome::Updated, Outcome::ConditionFailed]);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, PartialEq)]
#[must_use = "an update does nothing until it is sent"]
pub struct Update {
    id: Id,
    position: Option<Point>,
    fields: Fields,
    condition: Option<Cow<'static, str>>,
    initial: Option<Fields>,
}

impl Update {
    /// An update of the row of `id`, which changes nothing yet.
    pub fn new(id: impl Into<Id>) -> Self {
        Self { id: id.into(), position: None, fields: Vec::new(), condition: None, initial: None }
    }

    /// Moves the row. In a table with expiry, that begins its lifetime again.
    pub fn position(self, position: Point) -> Self {
        Self { position: Some(position), ..self }
    }

    /// Sets a column or the shape, to NULL if the value is `None`. It is converted to the column's type where nothing is lost.
    pub fn set(mut self, column: impl Into<Cow<'static, str>>, value: impl Into<Value>) -> Self {
        self.fields.push((column.into(), value.into()));
        self
    }

    /// Gives the row a lifetime of its own, from now, in a table with expiry. Zero is for ever.
    pub fn ttl(self, lifetime: Duration) -> Self {
        self.set(Expiry::LIFETIME.0, lifetime.as_secs_f64())
    }

    /// Changes nothing unless this SQL expression is true of the row, in one step with the change.
    /// It may call the value that the update sets for a column `new.column`.
    pub fn condition(self, condition: impl Into<Cow<'static, str>>) -> Self {
        Self { condition: Some(condition.into()), ..self }
    }

    /// Makes a row if the id has none, with what the update sets and with these values for other columns.
    ///
    /// If the id's row was deleted or has expired lately, the condition has to be true of that row.
    pub fn or_insert(
        self,
        fields: impl IntoIterator<Item = (impl Into<Cow<'static, str>>, impl Into<Value>)>,
    ) -> Self {
        Self {
            initial: Some(fields.into_iter().map(|(column, value)| (column.into(), value.into())).collect()),
            ..self
        }
    }

    /// [Makes a row](Self::or_insert) if the id has none, with NULL in the other columns.
    pub fn or_insert_empty(self) -> Self {
        Self { initial: Some(Vec::new()), ..self }
    }

    /// The id.
    pub fn id(&self) -> &Id {
        &self.id
    }

    /// The shape of the update, and its values in the order of the shape's columns.
    fn arrange(self, schema: &Schema) -> Result<(Shape, Id, Vec<Value>), InputError> {
        let inserts = self.initial.is_some();
        let mut fields = Vec::with_capacity(2 + self.fields.len());
        if let Some(position) = self.position {
            let (lon, lat) = schema.position().ok_or_else(|| invalid!("the table has no position"))?;
            fields.extend([(lon, position.lon().into()), (lat, position.lat().into())]);
        }
        let initial = self.initial.into_iter().flatten().map(|field| (field, true));
        for ((name, value), is_initial) in self.fields.into_iter().map(|field| (field, false)).chain(initial)
        {
            let column = settable(schema, &name)?;
            if schema.primary_key().contains(&column.id) {
                return Err(invalid!("column {:?} is part of the id, which cannot be changed", column.name));
            }
            if fields.iter().any(|&(id, _)| id == column.id || id == column.id.initial()) {
                return Err(invalid!("column {:?} is given twice", column.name));
            }
            fields.push((if is_initial { column.id.initial() } else { column.id }, typed(column, value)?));
        }
        fields.sort_by_key(|&(id, _)| id);
        let (columns, values) = fields.into_iter().unzip();
        Ok((Shape { columns, condition: self.condition, inserts }, self.id, values))
    }
}

/// What updates must have in common to travel in one write.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Shape {
    /// In order. Those for a new row only have their [initial](ColumnId::initial) ids.
    columns: Vec<ColumnId>,
    condition: Option<Cow<'static, str>>,
    inserts: bool,
}

/// Updates of one shape.
type Group = Vec<Placed>;

/// An update's place in its batch, its id and its values.
type Placed = (usize, Id, Vec<Value>);

impl Table {
    /// Changes some columns of a row. The outcome is [`Updated`](Outcome::Updated),
    /// [`ConditionFailed`](Outcome::ConditionFailed), [`NotFound`](Outcome::NotFound) or
    /// [`Inserted`](Outcome::Inserted).
    pub async fn update(&self, update: Update) -> Result<Outcome> {
        self.update_many([update]).await.single()
    }

    /// Makes many updates, far faster than one by one. Those of one id take effect in the order given.
    pub async fn update_many(&self, updates: impl IntoIterator<Item = Update>) -> Outcomes {
        let (mut outcomes, mut shapes, mut arranged) = (Vec::new(), HashMap::new(), Vec::new());
        for (place, update) in updates.into_iter().enumerate() {
            outcomes.push(update.arrange(self.schema()).map_err(Into::into).map(|(shape, id, values)| {
                let next = shapes.len();
                arranged.push((*shapes.entry(shape).or_insert(next), (place, id, values)));
                Outcome::NotFound
            }));
        }
        let mut shapes: Vec<_> = shapes.into_iter().collect();
        shapes.sort_unstable_by_key(|&(_, number)| number);

        let mut has_timed_out = false;
        for round in self.rounds(arranged, shapes.len()) {
            let sends = round
                .into_iter()
                .map(|(shape, group)| self.send_group(&shapes[shape].0, group, has_timed_out));
            let sent: Vec<_> =
                stream::iter(Vec::from_iter(sends)).buffer_unordered(SHAPES_AT_ONCE).concat().await;
            has_timed_out |= timed_out(sent.iter().map(|(_, outcome)| outcome));
            sent.into_iter().for_each(|(place, outcome)| outcomes[place] = outcome);
        }
        Outcomes(outcomes)
    }

    /// Sorts updates into rounds, whose groups may go at once. An id is in at most one group of a round.
    fn rounds(&self, updates: Vec<(usize, Placed)>, shapes: usize) -> Vec<HashMap<usize, Group>> {
        let (mut rounds, mut latest) = (vec![HashMap::<_, Group>::new()], HashMap::new());
        for (shape, update) in updates {
            let mut round = 0;
            if shapes > 1 {
                let columns = self.schema().primary_key().iter().map(|&id| self.schema().column(id));
                let id =
                    columns.zip(update.1.clone()).filter_map(|(column, value)| typed(column, value).ok());
                let last = latest.entry(Schema::key_of(id)).or_insert((0, shape));
                *last = (last.0 + usize::from(last.1 != shape), shape);
                round = last.0;
                rounds.resize_with(rounds.len().max(round + 1), HashMap::new);
            }
            rounds[round].entry(shape).or_default().push(update);
        }
        rounds
    }

    async fn send_group(
        &self,
        shape: &Shape,
        group: Group,
        has_timed_out: bool,
    ) -> Vec<(usize, Result<Outcome>)> {
        let (schema, places) = (self.schema(), Vec::from_iter(group.iter().map(|(place, ..)| *place)));
        let changed = &shape.columns[..shape.columns.partition_point(|&id| id < ColumnId::END)];
        let condition =
            shape.condition.as_ref().map(|text| ninecell_query::parse_condition(text, schema, changed));
        let condition = match condition.transpose() {
            Ok(condition) if !has_timed_out => condition,
            other => {
                let error = other.map_or_else(Into::into, |_| unsent());
                return places.into_iter().map(|place| (place, Err(error.clone()))).collect();
            }
        };

        let (key, sent) = (schema.primary_key(), [schema.primary_key(), &shape.columns].concat());
        let plain: Vec<_> = sent.iter().map(|id| ColumnId(id.0 % ColumnId::END.0)).collect();
        let (rows, accepted) =
            self.build(&plain, group, |(_, id, values), builders: &mut [ColumnBuilder]| {
                push_id(schema, id, builders)?;
                builders[key.len()..]
                    .iter_mut()
                    .zip(&values)
                    .try_for_each(|(builder, value)| builder.push(value))
            });
        let named = |rows: &Batch, ids: &[ColumnId]| {
            Batch::new(
                rows.len(),
                ids.iter().copied().zip(rows.columns().iter().map(|(_, array)| array.clone())).collect(),
            )
        };
        let change = Change::Update { condition, inserts: shape.inserts };
        let check = |rows: &Batch| schema.check_rows(&named(rows, &plain), &plain);
        let outcomes =
            crate::write::among(accepted, self.write_checked(&change, named(&rows, &sent), check).await);
        places.into_iter().zip(outcomes.0).collect()
    }
}
