name: "@earcurate/decisions"
description: Buttons that record a decision on the selected ears
version: 1.0.0
operators: [keep, reject, left, right, undo]
