BEGIN TRANSACTION;
CREATE TABLE blobs (name TEXT PRIMARY KEY, expires REAL, data BLOB);
CREATE TABLE bounds (episodes INTEGER, trimmed REAL);
INSERT INTO "bounds" VALUES(1,0.0);
CREATE TABLE counters (name TEXT PRIMARY KEY, amount REAL, expires REAL);
CREATE TABLE episodes (seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, body TEXT NOT NULL);
INSERT INTO "episodes" VALUES(1,'chatcmpl-pPD2xAGi1NcmbR0HSP41jlSlmqFmuh4lHiUvDAAoEXVp5AuLjnDm','{"record":{"id":"chatcmpl-pPD2xAGi1NcmbR0HSP41jlSlmqFmuh4lHiUvDAAoEXVp5AuLjnDm","samples":[{"tokens":20,"answer":"hash#631c5656a58d3a26","signals":{"hedging":0.0,"switching":0.0,"late_doubt":0.0},"seconds":0.001},{"tokens":20,"answer":"hash#631c5656a58d3a26","signals":{"hedging":0.0,"switching":0.0,"late_doubt":0.0},"seconds":0.001}],"features":[4.22,1.1,1.0,0.0,0.0,1.1,3.53,0.0,0.0,0.3,0.0,0.0,-0.3,0.0,0.6,0.0,0.0,0.0,0.0,0.0,0.0,0.0,-0.3,-0.3,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.3,0.0,0.0,0.3,0.0,0.0],"feature_version":1,"model":"test-model","complete":false,"format":1},"time":1798867199.597,"policy":"2647a7952013","strategy":"vote","key":"local","difficulty":0.0367,"reason":"lead of 2","seconds":0.0023,"prompt_tokens":16,"all_prompt_tokens":32,"chosen":0,"notes":[[0,"Racing to a lead of 2 within 3 samples: best at this price."]],"draw":{"arm":"auto","shares":{"auto":1.0},"knob":{"price":0.006,"wait_price":0.006,"ceiling":2.9},"difficulty":0.1101,"samples":40},"typical":20.0,"task":"crates","requested":"auto","effort":"medium","match":8,"full":true,"tier":"small","confidence":0.97,"confidence_basis":"agreement","fields":{"#1":0.97},"warnings":["The tier ''large'' failed (502), and was passed over."],"cost":0.002,"reference_cost":0.008,"unit":"money","shadow":{"cost":0.001,"spent":0.0005,"changed":false,"answer":"hash#631c5656a58d3a26"}}');
CREATE TABLE listing (
    seq INTEGER PRIMARY KEY, time REAL, model TEXT, strategy TEXT, key TEXT,
    rated INTEGER DEFAULT 0, audited INTEGER DEFAULT 0,
    task TEXT DEFAULT '', requested TEXT DEFAULT '', failed INTEGER DEFAULT 0
);
INSERT INTO "listing" VALUES(1,1798867199.597,'test-model','vote','local',1,0,'crates','auto',0);
CREATE TABLE marks (id TEXT PRIMARY KEY, time REAL, audit TEXT, feedback TEXT, taught TEXT, due INTEGER);
INSERT INTO "marks" VALUES('chatcmpl-pPD2xAGi1NcmbR0HSP41jlSlmqFmuh4lHiUvDAAoEXVp5AuLjnDm',1798867199.597,NULL,'{"id":"chatcmpl-pPD2xAGi1NcmbR0HSP41jlSlmqFmuh4lHiUvDAAoEXVp5AuLjnDm","time":1798867199.597,"reward":1.0}','{"totals":{"[\"minute\",1798867140,\"local\",\"test-model\",\"2647a7952013\",\"vote\",0,0,\"crates\",\"auto\",\"\",\"money\"]":[0,0,0,0,0,0,1,0,1.0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0],"[\"day\",1798848000,\"local\",\"test-model\",\"2647a7952013\",\"vote\",0,0,\"crates\",\"auto\",\"\",\"money\"]":[0,0,0,0,0,0,1,0,1.0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]},"states":{"test":{"count":1.0,"reward":1.0}}}',0);
CREATE TABLE shared (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE states (name TEXT, field TEXT, amount REAL, PRIMARY KEY (name, field)) WITHOUT ROWID;
INSERT INTO "states" VALUES('test','count',1.0);
INSERT INTO "states" VALUES('test','reward',1.0);
CREATE TABLE totals (span, start, key, model, policy, strategy, band, control, task, requested, endpoint, unit, sum0, sum1, sum2, sum3, sum4, sum5, sum6, sum7, sum8, sum9, sum10, sum11, sum12, sum13, sum14, sum15, sum16, sum17, sum18, sum19, sum20, sum21, sum22, sum23, sum24, sum25, sum26, sum27, sum28, sum29, sum30, sum31, sum32, sum33, sum34, sum35, sum36, sum37, sum38, sum39, sum40, PRIMARY KEY (span, start, key, model, policy, strategy, band, control, task, requested, endpoint, unit)) WITHOUT ROWID;
INSERT INTO "totals" VALUES('day',1798848000,'local','test-model','2647a7952013','vote',0,0,'crates','auto','','money',1,16,40,0,20,0,1,0,1.0,0,0.0023,32,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0.002,1,0.002,0.008,1,0.002,0.001,0.0005,1,0);
INSERT INTO "totals" VALUES('minute',1798867140,'local','test-model','2647a7952013','vote',0,0,'crates','auto','','money',1,16,40,0,20,0,1,0,1.0,0,0.0023,32,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0.002,1,0.002,0.008,1,0.002,0.001,0.0005,1,0);
CREATE INDEX marks_due ON marks (due) WHERE due = 1;
CREATE INDEX marks_time ON marks (time);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('episodes',1);
COMMIT;
PRAGMA user_version = 2;
