"""The handles that users hold, and the copies behind them."""
