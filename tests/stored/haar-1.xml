<?xml version="1.0"?>
<opencv_storage>
  <cascade type_id="opencv-cascade-classifier">
    <stageType>BOOST</stageType>
    <featureType>HAAR</featureType>
    <height>16</height>
    <width>16</width>
    <stageParams>
      <boostType>GAB</boostType>
      <maxDepth>1</maxDepth>
      <maxWeakCount>3</maxWeakCount>
    </stageParams>
    <featureParams>
      <maxCatCount>0</maxCatCount>
      <featSize>1</featSize>
    </featureParams>
    <stageNum>4</stageNum>
    <stages>
      <_>
        <maxWeakCount>1</maxWeakCount>
        <stageThreshold>-1.66380405e-03</stageThreshold>
        <weakClassifiers>
          <_>
            <internalNodes>0 -1 0 2.94420272e-01</internalNodes>
            <leafValues>-9.99975443e-01 9.96647835e-01</leafValues>
          </_>
        </weakClassifiers>
      </_>
      <_>
        <maxWeakCount>1</maxWeakCount>
        <stageThreshold>-2.12061405e-02</stageThreshold>
        <weakClassifiers>
          <_>
            <internalNodes>0 -1 1 2.40154698e-01</internalNodes>
            <leafValues>-9.99974966e-01 9.57562685e-01</leafValues>
          </_>
        </weakClassifiers>
      </_>
      <_>
        <maxWeakCount>2</maxWeakCount>
        <stageThreshold>-1.01502740e+00</stageThreshold>
        <weakClassifiers>
          <_>
            <internalNodes>0 -1 2 6.52126148e-02</internalNodes>
            <leafValues>-9.54256833e-01 6.49792075e-01</leafValues>
          </_>
          <_>
            <internalNodes>0 -1 3 -2.33834870e-02</internalNodes>
            <leafValues>8.30716968e-01 -8.62794995e-01</leafValues>
          </_>
        </weakClassifiers>
      </_>
      <_>
        <maxWeakCount>3</maxWeakCount>
        <stageThreshold>-9.56148863e-01</stageThreshold>
        <weakClassifiers>
          <_>
            <internalNodes>0 -1 4 4.12874781e-02</internalNodes>
            <leafValues>-8.50276947e-01 7.35734463e-01</leafValues>
          </_>
          <_>
            <internalNodes>0 -1 5 4.08816695e-01</internalNodes>
            <leafValues>-8.48650336e-01 9.15276587e-01</leafValues>
          </_>
          <_>
            <internalNodes>0 -1 6 -9.23898444e-03</internalNodes>
            <leafValues>7.86679566e-01 -8.87134194e-01</leafValues>
          </_>
        </weakClassifiers>
      </_>
    </stages>
    <features>
      <_>
        <rects>
          <_>4 3 9 9 -1.00000000e+00</_>
          <_>4 6 9 3 3.00000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>4 4 7 8 -1.00000000e+00</_>
          <_>4 6 7 4 2.00000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>7 6 9 3 -1.00000000e+00</_>
          <_>10 7 3 1 9.00000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>3 8 2 3 -1.00000000e+00</_>
          <_>2 9 2 1 3.00000000e+00</_>
        </rects>
        <tilted>1</tilted>
      </_>
      <_>
        <rects>
          <_>12 4 4 2 -1.00000000e+00</_>
          <_>11 5 4 1 2.00000000e+00</_>
        </rects>
        <tilted>1</tilted>
      </_>
      <_>
        <rects>
          <_>3 4 11 8 -1.00000000e+00</_>
          <_>3 6 11 4 2.00000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>3 0 10 4 -1.00000000e+00</_>
          <_>3 1 10 2 2.00000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
    </features>
  </cascade>
  <lcdetect>
    <_>x7b22666f726d6174223a20226c63646574656374206d6f64656c222c202276657273696f6e223a20312c202273697a65223a205b31362c2031365d2c202266616365223a205b302e302c20302e302c20312e302c20312e305d2c20226d617267696e223a</_>
    <_>x205b302c20302c20302c20305d2c20227363616e6e696e67223a207b2266697273745f7363616c65223a20312e302c20227363616c655f73746570223a20312e312c202264656e73655f66726f6d223a20312e302c2022636f617273655f737461676573</_>
    <_>x223a20312c202273706172655f737461676573223a20332c2022766f74657273223a20347d2c202263616c6962726174696f6e223a207b22736c6f7065223a20312e302c202273697a655f736c6f7065223a20302e302c202262696173223a20302e302c</_>
    <_>x20227468726573686f6c64223a20302e357d2c202273657474696e6773223a207b2277696e646f77223a20226f626a656374222c202273697a65223a205b31362c2031365d2c20226665617475726573223a202268616172222c2022706f6f6c223a2022</_>
    <_>x657874656e646564222c2022626f6f7374696e67223a202267656e746c65222c2022737461676573223a20342c20226869745f72617465223a20302e3939352c202266616c73655f616c61726d5f72617465223a20302e352c20226465707468223a2031</_>
    <_>x2c20226d61785f7472656573223a203230302c2022636861696e223a2066616c73652c20227765696768745f7472696d223a20302e39392c20226d61785f706f73697469766573223a206e756c6c2c202273746167655f6e6567617469766573223a2036</_>
    <_>x30302c20226d6972726f72223a20747275652c2022636f70696573223a20322c2022686f6c646f7574223a20302e312c20226d696e65645f7368617265223a20312e302c202263616e64696461746573223a203230302c20226d696e5f61636365707461</_>
    <_>x6e6365223a20302e302c20226d617267696e223a2066616c73652c202266697273745f7363616c65223a20312e302c20227363616c655f73746570223a20312e312c20227061697273223a20747275652c2022736872696e6b616765223a20312e302c20</_>
    <_>x2273656564223a20307d2c2022686973746f7279223a207b7d7d</_>
  </lcdetect>
</opencv_storage>
