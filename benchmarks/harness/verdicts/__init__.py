"""Models of every task with labelled data, and files of each from sound to ruined."""
