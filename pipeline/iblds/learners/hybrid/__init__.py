"""The hybrid learner: neighbours, averages and a linear model, under rolling boosted trees."""
