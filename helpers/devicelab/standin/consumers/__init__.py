"""Each consumer is called with one event after another. It knows neither PyTorch nor any other consumer."""
