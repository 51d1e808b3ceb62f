"""From images to images and numbers. Knows neither BIDS nor files."""
