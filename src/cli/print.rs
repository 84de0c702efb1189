//! Reports and tables for a person, and results as JSON.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use fusefold::{Number, Tensor};
use indexmap::IndexMap;
use indicatif::{ProgressBar, ProgressStyle};
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use super::array::{Array, Elements};

/// JSON's spelling of the floats that it has no numbers for.
pub const SPECIAL_FLOATS: [(&str, f64); 3] =
    [("NaN", f64::NAN), ("Infinity", f64::INFINITY), ("-Infinity", f64::NEG_INFINITY)];

/// Whom standard output is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Text,
    Json,
}

/// One line of JSON on standard output.
pub fn json(value: &impl Serialize) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut out, value).map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

pub fn text(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub fn report(report: &(impl Display + Serialize), style: Style) -> Result<()> {
    match style {
        Style::Text => text(report),
        Style::Json => json(report),
    }
}

/// Lines with tabs between their columns, aligned on standard output.
pub fn table(header: &str, rows: impl IntoIterator<Item = String>) -> Result<()> {
    let mut out = tabwriter::TabWriter::new(io::stdout().lock());
    writeln!(out, "{header}")?;
    rows.into_iter().try_for_each(|row| writeln!(out, "{row}"))?;
    Ok(out.flush()?)
}

/// A bar on standard error, which shows only on a terminal and goes when it is dropped.
pub fn progress() -> Result<ProgressBar> {
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed:>3}  {wide_msg}")?);
    bar.enable_steady_tick(Duration::from_millis(500));
    Ok(bar)
}

/// Outputs by name, read back to serialise.
pub fn exact<'a>(outputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<IndexMap<&'a str, Exact>> {
    outputs.into_iter().map(|(name, tensor)| Ok((name, Exact(tensor.to_host()?)))).collect()
}

/// A row-major array that serialises as its type, shape and values. A JSON reader has only float64, so a narrower float
/// gets all the digits that it has there. A complex value is the list of its two parts.
pub struct Exact(Array);

impl Serialize for Exact {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (elements, dtype, mut shape) = (Elements::of(&self.0), self.0.spec().dtype(), self.0.spec().shape());
        let mut fields = serializer.serialize_struct("Array", 3)?;
        fields.serialize_field("dtype", dtype.name())?;
        fields.serialize_field("shape", &shape)?;
        shape.extend(dtype.is_complex().then_some(2));
        fields.serialize_field("values", &Nested { elements, shape: &shape, place: 0 })?;
        fields.end()
    }
}

/// The part of an array that fixing its first indices leaves.
#[derive(Clone, Copy)]
struct Nested<'a> {
    elements: Elements<'a>,
    shape: &'a [usize],
    /// Its place among the parts of this shape.
    place: usize,
}

impl Serialize for Nested<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some((&extent, shape)) = self.shape.split_first() {
            return serializer.collect_seq((0..extent).map(|index| Nested {
                shape,
                place: self.place * extent + index,
                ..*self
            }));
        }
        match self.elements.get(self.place) {
            Number::Bool(value) => serializer.serialize_bool(value),
            Number::Int(value) => serializer.serialize_i128(value),
            Number::Float(value) => {
                match SPECIAL_FLOATS.iter().find(|(_, special)| *special == value || special.is_nan() && value.is_nan())
                {
                    Some((name, _)) => serializer.serialize_str(name),
                    None => serializer.serialize_f64(value),
                }
            }
        }
    }
}
