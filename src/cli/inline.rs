//! Arrays written out on the command line, as JSON.

use anyhow::{Context, Result, bail, ensure};
use fusefold::{DType, Number, Spec};
use half::{bf16, f16};
use serde_json::Value;

use super::array::{self, Array};
use super::print::SPECIAL_FLOATS;

/// Nested lists of elements. Without a type it is NumPy's choice: bool, int64 or float64. A complex element is
/// the list of its two parts.
pub fn parse(text: &str, dtype: Option<DType>) -> Result<Array> {
    let whole: Value = serde_json::from_str(text).context("the values are not JSON, such as [[1, 2.5], [3, 4]]")?;
    let (mut level, mut shape) = (vec![&whole], Vec::new());
    while let Some(Value::Array(first)) = level.first() {
        let extent = first.len();
        let rows = level.iter().map(|row| row.as_array().filter(|row| row.len() == extent));
        level = rows.collect::<Option<Vec<_>>>().context("the rows differ in length")?.into_iter().flatten().collect();
        shape.push(extent);
    }
    let elements = level.into_iter().map(element).collect::<Result<Vec<_>>>()?;
    let dtype = dtype.unwrap_or(match elements.as_slice() {
        all if all.is_empty() || all.iter().any(|element| matches!(element, Number::Float(_))) => DType::F64,
        all if all.iter().any(|element| matches!(element, Number::Int(_))) => DType::I64,
        _ => DType::Bool,
    });
    if dtype.is_complex() && !elements.is_empty() {
        ensure!(shape.pop() == Some(2), "each complex value is a pair, as in [[1, 2], [0, -1]] for 1+2j and -1j");
    }
    let mut bytes = Vec::new();
    for element in elements {
        bytes.extend(encode(element, dtype).with_context(|| format!("a value does not fit {dtype}"))?);
    }
    Ok(Array::shared(array::filled(bytes.len(), |copy| copy.copy_from_slice(&bytes))?, Spec::new(dtype, shape)))
}

fn element(value: &Value) -> Result<Number> {
    let element = match value {
        Value::Bool(value) => Some(Number::Bool(*value)),
        Value::Number(number) => number.as_i128().map(Number::Int).or(number.as_f64().map(Number::Float)),
        Value::String(text) => SPECIAL_FLOATS.iter().find(|(name, _)| name == text).map(|&(_, x)| Number::Float(x)),
        Value::Array(_) => bail!("the rows differ in depth"),
        _ => None,
    };
    element.with_context(|| format!("{value} is not a number"))
}

fn encode(element: Number, dtype: DType) -> Result<Vec<u8>> {
    let (float, integer) = match element {
        Number::Bool(value) => (f64::from(value), Some(i128::from(value))),
        Number::Int(value) => (value as f64, Some(value)),
        Number::Float(value) => (value, None),
    };
    let integer = || integer.with_context(|| format!("{float:?} is not an integer"));
    Ok(match dtype {
        DType::Bool => {
            ensure!(float == 0.0 || float == 1.0, "{float} is neither 0 nor 1");
            vec![float as u8]
        }
        DType::I8 => i8::try_from(integer()?)?.to_ne_bytes().into(),
        DType::U8 => u8::try_from(integer()?)?.to_ne_bytes().into(),
        DType::I16 => i16::try_from(integer()?)?.to_ne_bytes().into(),
        DType::U16 => u16::try_from(integer()?)?.to_ne_bytes().into(),
        DType::I32 => i32::try_from(integer()?)?.to_ne_bytes().into(),
        DType::U32 => u32::try_from(integer()?)?.to_ne_bytes().into(),
        DType::I64 => i64::try_from(integer()?)?.to_ne_bytes().into(),
        DType::U64 => u64::try_from(integer()?)?.to_ne_bytes().into(),
        DType::F16 => f16::from_f64(sticky(float)).to_ne_bytes().into(),
        DType::BF16 => bf16::from_f64(sticky(float)).to_ne_bytes().into(),
        DType::F32 | DType::C64 => (float as f32).to_ne_bytes().into(),
        DType::F64 | DType::C128 => float.to_ne_bytes().into(),
    })
}

/// `value` with its low word folded into the next bit. `half` ignores that word, and would see ties that are none.
fn sticky(value: f64) -> f64 {
    f64::from_bits((value.to_bits() >> 32 | u64::from(value.to_bits() as u32 != 0)) << 32)
}
