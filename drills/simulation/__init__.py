"""Real engines, workers and SQL in a made-up world, where one seed decides all that happens."""
