//! Least absolute deviations, by reweighted least squares: one outage or holiday does not bend the fit.

const ROUNDS: usize = 8;

/// `caution` is how many examples' worth of pull each weight has towards zero.
pub fn fit<const N: usize>(examples: &[([f64; N], f64)], caution: f64) -> [f64; N] {
    let typical = examples.iter().map(|(_, target)| target.abs()).sum::<f64>() / examples.len() as f64;
    let mut weights = [0.0; N];
    for _ in (0..ROUNDS).filter(|_| typical > 0.0) {
        let (mut matrix, mut right) = ([[0.0; N]; N], [0.0; N]);
        for (inputs, target) in examples {
            let trust = 1.0 / (target - dot(&weights, inputs)).abs().max(0.05 * typical);
            for (row, input) in inputs.iter().enumerate() {
                right[row] += trust * input * target;
                matrix[row].iter_mut().zip(inputs).for_each(|(sum, other)| *sum += trust * input * other);
            }
        }
        (0..N).for_each(|row| matrix[row][row] += caution * typical);
        weights = solve(matrix, right);
    }
    weights
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Gauss-Jordan; the matrix is positive definite, so it needs no pivoting.
fn solve<const N: usize>(mut matrix: [[f64; N]; N], mut right: [f64; N]) -> [f64; N] {
    for pivot in 0..N {
        let pivot_row = matrix[pivot];
        for row in (0..N).filter(|row| *row != pivot) {
            let factor = matrix[row][pivot] / pivot_row[pivot];
            matrix[row].iter_mut().zip(pivot_row).for_each(|(cell, above)| *cell -= factor * above);
            right[row] -= factor * right[pivot];
        }
    }
    std::array::from_fn(|row| right[row] / matrix[row][row])
}
