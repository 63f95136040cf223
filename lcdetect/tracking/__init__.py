"""Giving each person an id: detections join tracklets from frame to frame, and tracklets are linked across gaps."""
