"""Tools that join tasks: train, distill, pretrain, predict, search, serve, export, sweep."""
