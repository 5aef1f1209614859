"""Does a two-state model of US GNP growth find the dated recessions, which it never sees?"""

from scipy.stats import mannwhitneyu

import bayeshmm as bh
from experiments.common import Row, r_hat_row, run, save_picture
from models.gnp import model


def main():
    gnp = bh.dataset("gnp")
    fit = bh.fit(model, gnp)
    print(fit, fit.dwell_times(), sep="\n\n")
    save_picture(fit.plot_states(gnp, shade="recession", shade_label="dated recession"), "gnp_states")

    probability, dated = fit.smooth()[:, 0], gnp["recession"].to_numpy(bool)
    auc = mannwhitneyu(probability[dated], probability[~dated]).statistic / (dated.sum() * (~dated).sum())
    return [Row("AUC against the dated recessions (a target)", 0.95, auc, rule="at least"), r_hat_row(fit)]


if __name__ == "__main__":
    run(main)
