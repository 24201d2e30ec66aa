name: "@earcurate/review"
description: Review ears at one key each, and decide on those selected in the grid
version: 1.0.0
js_bundle: index.js
operators: [grid_link]
