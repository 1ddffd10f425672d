"""Tune with Optuna. The flights are read and binned once, and every trial trains on those bins."""

import argparse

import optuna
from flights import read_flights

import dboost


def validation_loss(trial: optuna.Trial, dataset: dboost.Dataset) -> float:
    def prune(report) -> None:
        trial.report(report.metrics["validation_log_loss"], report.stage)
        if trial.should_prune():
            raise optuna.TrialPruned

    model = dboost.train(
        dataset,
        max_depth=trial.suggest_int("max_depth", 4, 10),
        min_samples_leaf=trial.suggest_int("min_samples_leaf", 5, 200, log=True),
        reg_lambda=trial.suggest_float("reg_lambda", 0.1, 100, log=True),
        colsample_bynode=trial.suggest_float("colsample_bynode", 0.3, 1),
        callbacks=[prune],
    )
    return model.history["validation_log_loss"].iloc[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--rows", type=int, default=100_000, help="flights to train on")
    arguments = parser.parse_args()

    flights = read_flights().sample(frac=1, random_state=0)
    test, training = flights[:50_000], flights[50_000:][: arguments.rows]
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_warmup_steps=50, interval_steps=10),
    )
    # Every trial holds out the same rows, since they depend only on random_state.
    shared = {"validation": 0.2, "learning_rate": 0.1, "early_stopping_rounds": 20}
    with dboost.prepare(training, "late", progress=False, **shared) as dataset:
        study.optimize(lambda trial: validation_loss(trial, dataset), arguments.trials)
        model = dboost.train(dataset, **study.best_params)

    print(f"Best options: {study.best_params}, with {model.n_stages} stages")
    print(f"Test AUC: {model.evaluate(test)['auc']:.4f}")


if __name__ == "__main__":
    main()
