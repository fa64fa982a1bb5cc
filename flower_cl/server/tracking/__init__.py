"""Sending the figures of each round to TensorBoard, MLflow or a function."""
