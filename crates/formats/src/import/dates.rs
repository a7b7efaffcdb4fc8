//! Dates as countries write them, such as `31/12/2024`, `12/31/24 11:59 PM` and `31.12.2024`.

use std::str::FromStr;

use ninecell_model::{DataType, InputError, Value, invalid};

use crate::read::Place;

/// The order of the day, the month and the year in a date.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    /// `31/12/2024`
    Dmy,
    /// `12/31/2024`
    Mdy,
    /// `24/12/31`
    Ymd,
}

const ORDERS: [DateOrder; 3] = [DateOrder::Dmy, DateOrder::Mdy, DateOrder::Ymd];

impl FromStr for DateOrder {
    type Err = InputError;

    fn from_str(name: &str) -> Result<Self, InputError> {
        let found = ORDERS.into_iter().find(|order| format!("{order:?}").eq_ignore_ascii_case(name));
        found.ok_or_else(|| invalid!("{name:?} is not an order of dates; the orders are dmy, mdy and ymd"))
    }
}

/// Three numbers with one separator between them, and perhaps a time.
struct Written<'a> {
    parts: [&'a str; 3],
    separator: char,
    time: &'a str,
}

impl<'a> Written<'a> {
    fn new(text: &'a str) -> Option<Self> {
        let (date, time) = text.trim().split_once([' ', 'T']).unwrap_or((text.trim(), ""));
        let separator = date.chars().find(|c| !c.is_ascii_digit()).filter(|c| "/.-".contains(*c))?;
        let mut parts = date.trim_end_matches(',').split(separator);
        let own = [parts.next()?, parts.next()?, parts.next()?];
        let are_digits = own.iter().all(|part| part.bytes().all(|byte| byte.is_ascii_digit()));
        let is_date = match (own.map(str::len), separator) {
            // With dashes or dots, shorter parts are more likely a code or a version.
            ([4, 1 | 2, 1 | 2], '/') | ([4, 2, 2], _) => true,
            ([1 | 2, 1 | 2, 2 | 4], _) => true,
            _ => false,
        };
        (is_date && are_digits && parts.next().is_none()).then_some(Self {
            parts: own,
            separator,
            time: time.trim(),
        })
    }

    fn is_year_first(&self) -> bool {
        self.parts[0].len() == 4
    }

    fn lacks_century(&self) -> bool {
        self.parts.iter().all(|part| part.len() < 4)
    }

    /// Whether it may be in this order. Nobody puts the month first between dots, and `1.2.10` may be a version.
    fn allows(&self, order: DateOrder, asked: Option<DateOrder>) -> bool {
        match (asked, self.separator) {
            _ if self.is_year_first() => true,
            (Some(asked), _) => order == asked,
            (None, '.' | '-') if self.lacks_century() => false,
            (None, '.') => order == DateOrder::Dmy,
            (None, _) => true,
        }
    }

    fn value(&self, order: DateOrder, data_type: DataType) -> Option<Value> {
        let [first, second, third] = self.parts;
        let (year, month, day) = match order {
            _ if self.is_year_first() => (first, second, third),
            DateOrder::Dmy => (third, second, first),
            DateOrder::Mdy => (third, first, second),
            DateOrder::Ymd => (first, second, third),
        };
        // As in POSIX, a year of two digits lies from 1969 to 2068.
        let century = if year.len() == 4 {
            ""
        } else if year < "69" {
            "20"
        } else {
            "19"
        };
        let upper = self.time.to_ascii_uppercase();
        let time = match [("AM", 0), ("PM", 12)]
            .iter()
            .find_map(|&(mark, hours)| upper.strip_suffix(mark).zip(Some(hours)))
        {
            Some((clock, hours)) => {
                let (hour, rest) = clock.trim().split_once(':')?;
                format!(
                    "{}:{rest}",
                    hour.parse().ok().filter(|hour: &u8| (1..=12).contains(hour))? % 12 + hours
                )
            }
            None => upper,
        };
        data_type.parse(&format!("{century}{year}-{month}-{day} {time}")).ok()
    }
}

/// Reads a date or a timestamp in `order`, or else in the first that fits.
pub(super) fn parse(text: &str, order: Option<DateOrder>, data_type: DataType) -> Option<Value> {
    let written = Written::new(text)?;
    ORDERS.into_iter().filter(|&own| written.allows(own, order)).find_map(|own| written.value(own, data_type))
}

/// What a column's dates show of their order.
#[derive(Debug, Clone, Default)]
pub(super) struct Evidence {
    is_excluded: [bool; ORDERS.len()],
    pub(super) is_seen: bool,
    /// The first date that two orders read differently.
    doubt: Option<(Place, String)>,
    /// The first date that only the user can explain: it has no century, or no order suits it and those before it.
    puzzle: Option<(Place, String)>,
}

impl Evidence {
    /// The type of `text`, if it is such a date in an order that suits the earlier ones too.
    pub(super) fn observe(&mut self, place: Place, text: &str, asked: Option<DateOrder>) -> Option<DataType> {
        let written = Written::new(text)?;
        let data_type = if written.time.is_empty() { DataType::Date } else { DataType::Timestamp };
        let example = || (place, format!("{text:.60}"));
        let values = ORDERS.map(|order| {
            let is_possible = !self.is_excluded[order as usize] && written.allows(order, asked);
            is_possible.then(|| written.value(order, data_type)).flatten()
        });
        let first = values.iter().flatten().next();
        if first.is_none() || written.lacks_century() {
            self.puzzle.get_or_insert_with(example);
        }
        if values.iter().flatten().any(|value| Some(value) != first) {
            self.doubt.get_or_insert_with(example);
        }
        first?;
        (self.is_excluded, self.is_seen) = (values.map(|value| value.is_none()), true);
        Some(data_type)
    }

    /// Whether the order matters, as it does not if each date begins with its whole year.
    pub(super) fn has_an_order(&self) -> bool {
        self.is_excluded.contains(&true)
    }

    /// The order in which the dates are read, or a date for which the user has to say.
    pub(super) fn order(&self) -> Result<DateOrder, &(Place, String)> {
        let mut possible = ORDERS.into_iter().filter(|&order| !self.is_excluded[order as usize]);
        let first = possible.next().expect("a date that suits no order excludes none");
        self.puzzle.as_ref().or(possible.next().and(self.doubt.as_ref())).map_or(Ok(first), Err)
    }
}
