//! The id of a row.

use std::fmt;

use smallvec::SmallVec;

use crate::Value;

/// A value for each column of a table's primary key. A single value converts into one, and so does a tuple.
#[derive(Debug, Clone, PartialEq)]
pub struct Id(SmallVec<Value, 1>);

impl Id {
    /// The values, in the order of the key.
    pub fn values(&self) -> &[Value] {
        &self.0
    }
}

impl<T: Into<Value>> From<T> for Id {
    fn from(value: T) -> Self {
        Self([value.into()].into())
    }
}

macro_rules! id_from_tuple {
    ($(($($type:ident $place:tt),*))*) => {$(
        impl<$($type: Into<Value>),*> From<($($type),*)> for Id {
            fn from(values: ($($type),*)) -> Self {
                Self([$(values.$place.into()),*].into())
            }
        }
    )*};
}
id_from_tuple!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

impl FromIterator<Value> for Id {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl IntoIterator for Id {
    type Item = Value;
    type IntoIter = smallvec::IntoIter<Value, 1>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// The values, with commas between them.
impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Value::to_string).collect::<Vec<_>>().join(","))
    }
}
