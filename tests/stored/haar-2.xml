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
        <stageThreshold>-8.59200954e-03</stageThreshold>
        <weakClassifiers>
          <_>
            <internalNodes>0 -1 0 1.09190747e-01</internalNodes>
            <leafValues>-9.99988735e-01 9.82804716e-01</leafValues>
          </_>
        </weakClassifiers>
      </_>
      <_>
        <maxWeakCount>2</maxWeakCount>
        <stageThreshold>-1.01249874e+00</stageThreshold>
        <weakClassifiers>
          <_>
            <internalNodes>0 -1 1 2.77358741e-01</internalNodes>
            <leafValues>-9.85897183e-01 9.57928002e-01</leafValues>
          </_>
          <_>
            <internalNodes>0 -1 2 4.04530942e-01</internalNodes>
            <leafValues>-9.28467453e-01 8.75264406e-01</leafValues>
          </_>
        </weakClassifiers>
      </_>
      <_>
        <maxWeakCount>2</maxWeakCount>
        <stageThreshold>-1.13486916e-01</stageThreshold>
        <weakClassifiers>
          <_>
            <internalNodes>0 -1 3 -2.17560560e-01</internalNodes>
            <leafValues>7.87420869e-01 -8.55129659e-01</leafValues>
          </_>
          <_>
            <internalNodes>0 -1 4 1.83705628e-01</internalNodes>
            <leafValues>-9.94448662e-01 8.35183620e-01</leafValues>
          </_>
        </weakClassifiers>
      </_>
      <_>
        <maxWeakCount>3</maxWeakCount>
        <stageThreshold>-1.56578135e+00</stageThreshold>
        <weakClassifiers>
          <_>
            <internalNodes>0 -1 5 5.45627736e-02</internalNodes>
            <leafValues>-8.88325095e-01 8.85852456e-01</leafValues>
          </_>
          <_>
            <internalNodes>0 -1 6 3.28573361e-02</internalNodes>
            <leafValues>-7.15712130e-01 8.25140119e-01</leafValues>
          </_>
          <_>
            <internalNodes>0 -1 7 -1.32301092e-01</internalNodes>
            <leafValues>7.63241172e-01 -6.86729491e-01</leafValues>
          </_>
        </weakClassifiers>
      </_>
    </stages>
    <features>
      <_>
        <rects>
          <_>4 5 5 6 -1.00000000e+00</_>
          <_>4 7 5 2 3.00000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>9 2 4 12 -1.00000000e+00</_>
          <_>9 6 4 4 3.00000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>5 2 5 12 -1.00000000e+00</_>
          <_>5 6 5 4 3.00000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>2 8 14 6 -1.00000000e+00</_>
          <_>2 10 14 2 3.00000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>1 5 6 6 -1.00000000e+00</_>
          <_>3 7 2 2 9.00000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>12 4 4 3 -1.00000000e+00</_>
          <_>13 5 2 3 2.00000000e+00</_>
        </rects>
        <tilted>1</tilted>
      </_>
      <_>
        <rects>
          <_>1 8 13 3 -1.00000000e+00</_>
          <_>1 9 13 1 3.00000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
      <_>
        <rects>
          <_>7 8 8 6 -1.00000000e+00</_>
          <_>7 10 8 2 3.00000000e+00</_>
        </rects>
        <tilted>0</tilted>
      </_>
    </features>
  </cascade>
  <lcdetect>
    <_>x7b22666f726d6174223a20226c63646574656374206d6f64656c222c202276657273696f6e223a20322c202272656c65617365223a2022302e322e30222c202273656374696f6e73223a207b22707572706f7365223a207b227265717569726564223a20</_>
    <_>x747275652c202276616c756573223a207b22707572706f7365223a2022646574656374696f6e227d7d2c202277696e646f77223a207b227265717569726564223a20747275652c202276616c756573223a207b2266616365223a205b302e302c20302e30</_>
    <_>x2c20312e302c20312e305d2c20226d617267696e223a205b302c20302c20302c20305d7d7d2c20227363616e6e696e67223a207b227265717569726564223a20747275652c202276616c756573223a207b2266697273745f7363616c65223a20312e302c</_>
    <_>x20227363616c655f73746570223a20312e312c202264656e73655f66726f6d223a20312e302c2022636f617273655f737461676573223a20312c202273706172655f737461676573223a20332c2022766f74657273223a20342c2022726566696e657322</_>
    <_>x3a20747275657d7d2c202263616c6962726174696f6e223a207b227265717569726564223a20747275652c202276616c756573223a207b22736c6f7065223a20312e302c202273697a655f736c6f7065223a20302e302c202262696173223a20302e302c</_>
    <_>x20227468726573686f6c64223a20302e357d7d2c2022747261696e696e67223a207b227265717569726564223a2066616c73652c202276616c756573223a207b2273657474696e6773223a207b2277696e646f77223a20226f626a656374222c20227369</_>
    <_>x7a65223a205b31362c2031365d2c20226665617475726573223a202268616172222c2022706f6f6c223a2022657874656e646564222c2022626f6f7374696e67223a202267656e746c65222c2022737461676573223a20342c20226869745f7261746522</_>
    <_>x3a20302e3939352c202266616c73655f616c61726d5f72617465223a20302e352c20226465707468223a20312c20226d61785f7472656573223a203230302c2022636861696e223a2066616c73652c20227765696768745f7472696d223a20302e39392c</_>
    <_>x20226d61785f706f73697469766573223a206e756c6c2c202273746167655f6e6567617469766573223a20313530302c20226d6972726f72223a20747275652c2022636f70696573223a20322c2022686f6c646f7574223a20302e312c20226d696e6564</_>
    <_>x5f7368617265223a20312e302c202263616e64696461746573223a2036342c20226d696e5f616363657074616e6365223a20302e302c20226d617267696e223a2066616c73652c202266697273745f7363616c65223a20312e302c20227363616c655f73</_>
    <_>x746570223a20312e312c20227061697273223a20747275652c2022736872696e6b616765223a20312e302c20226d61785f7065725f70686f746f223a206e756c6c2c20227365636f6e645f6c6f6f6b223a2066616c73652c20226c6f6f6b5f7669657773</_>
    <_>x223a206e756c6c2c20226c6f6f6b5f7472656573223a20323030302c20226c6f6f6b5f73616d706c6573223a203930303030302c20226669745f746f5f64617461223a2066616c73652c20226f6e655f636c617373223a2066616c73652c202273697a65</_>
    <_>x5f736c6f7065223a206e756c6c2c202273656564223a20307d7d7d7d7d</_>
  </lcdetect>
</opencv_storage>
