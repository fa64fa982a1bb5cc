"""The mathematics. Nothing here knows of messages, folders or Flower."""
