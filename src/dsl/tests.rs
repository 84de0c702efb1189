//! The Rust forms of gathers, keys, ranks, scans and windows, against values that were worked out by hand.

use super::Expr;
use crate::{DType, Device};

#[test]
fn each_family_has_a_rust_form() {
    let x = Device::cpu().tensor(&[4.0f32, -1.0, 2.0, 8.0]).unwrap();
    let k = Device::cpu().tensor(&[2i32, 0, 2, 1]).unwrap();
    let (zeros, positive) = (|| Expr::full([3], 0.0), || x.at([x.greater(0)]));
    let totals = zeros();
    let cases: Vec<(Expr, &[f64])> = vec![
        (x.at([&k]), &[2.0, 4.0, 2.0, -1.0]),
        (x.take(&k + 2).mode("wrap"), &[4.0, 2.0, 4.0, 8.0]),
        (x.sort().searchsorted(2).keyword("side", Expr::string("right")), &[2.0]),
        (positive().min(), &[2.0]),
        (positive().diff(), &[-2.0, 6.0]),
        (x.max().only(x.less(0)).initial(-5), &[-1.0]),
        (x.roll(1).pad(1).mode("edge"), &[8.0, 8.0, 4.0, -1.0, 2.0, 2.0]),
        (zeros().at([&k]).assign(&x), &[-1.0, 8.0, 2.0]),
        (totals.after(Expr::function("add.at", [totals.clone(), k.expr(), x.expr()])), &[-1.0, 8.0, 6.0]),
        (x.mean().by(&k, 3), &[-1.0, 8.0, 3.0]),
        (x.argmax().by(&k, Expr::none()), &[1.0, 3.0, 0.0]),
        (k.bincount().weights(&x).keyword("minlength", 4), &[-1.0, 8.0, 6.0, 0.0]),
        (x.histogram().bins(2).range(0.0, 8.0).nth(0), &[1.0, 2.0]),
        (k.unique().keyword("return_counts", true).nth(1), &[1.0, 1.0, 2.0]),
        (Expr::function("add.reduceat", [x.expr(), Expr::array([0, 3])]), &[5.0, 8.0]),
        (x.median(), &[3.0]),
        (x.quantile(Expr::array([0.5, 1.0])).method("lower"), &[2.0, 8.0]),
        (x.topk(2).nth(1), &[3.0, 0.0]),
        (x.cumsum(), &[4.0, 3.0, 5.0, 13.0]),
        (Expr::function("minimum.accumulate", [&x]), &[4.0, -1.0, -1.0, -1.0]),
        (Expr::from(0.5).linear_scan(&x), &[4.0, 1.0, 2.5, 9.25]),
        (x.sliding_window_view(3).max().axis(-1), &[4.0, 8.0]),
        (x.convolve(Expr::array([1, -1])).mode("valid"), &[-5.0, 3.0, 6.0]),
    ];
    for (at, (expr, wanted)) in cases.into_iter().enumerate() {
        assert_eq!(expr.astype(DType::F64).to_vec::<f64>().unwrap(), wanted, "case {at}");
    }
}
