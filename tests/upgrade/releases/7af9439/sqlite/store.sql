BEGIN TRANSACTION;
CREATE TABLE approvers (
	name TEXT NOT NULL, 
	token_hash TEXT NOT NULL, 
	groups TEXT NOT NULL, 
	admin BOOLEAN NOT NULL, 
	created_at DOUBLE NOT NULL, 
	created_by TEXT, 
	revoked_at DOUBLE, 
	PRIMARY KEY (name)
);
INSERT INTO "approvers" VALUES('admin','d8ff8508d47e5254e2b248a620e774edaecb3d617ab90e4b849003c92c8c18ee','[]',1,1.79827634138631391527e+09,NULL,NULL);
INSERT INTO "approvers" VALUES('oncall','28de1b91d7a43a9b4edd422b991875810dcaf3fd283a6440b8a5c161c7d7c83a','["dba"]',0,1.79827634933647179603e+09,'admin',NULL);
INSERT INTO "approvers" VALUES('revoked','346dba47f862e0aa2ca51a27dc85b80cabd3867cbdc90c72b04546d62514bb3d','["dba"]',0,1.79827634935325980179e+09,'admin',1.79827634936486244199e+09);
CREATE TABLE armed (
	agent TEXT NOT NULL, 
	"database" TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	armed_at DOUBLE NOT NULL, 
	PRIMARY KEY (agent, "database", table_name)
);
CREATE TABLE budget (
	agent TEXT NOT NULL, 
	second BIGINT NOT NULL, 
	rows BIGINT NOT NULL, 
	PRIMARY KEY (agent, second)
);
INSERT INTO "budget" VALUES('shop',1798276350,4);
CREATE TABLE evidence (
	ticket_id TEXT NOT NULL, 
	sql TEXT NOT NULL, 
	evidence TEXT NOT NULL, 
	PRIMARY KEY (ticket_id), 
	FOREIGN KEY(ticket_id) REFERENCES tickets (id) ON DELETE CASCADE
);
INSERT INTO "evidence" VALUES('XW4BTD','/* All are done. */ UPDATE no_where SET done = true','{"counts":[{"table":"public.no_where","operation":"update","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[{"table":"public.no_where","columns":["id","done","seen"],"before":[["1","false",null],["2","false",null],["3","false",null],["4","false",null],["5","false",null],["6","false",null],["7","false",null],["8","false",null],["9","false",null],["10","false",null]],"after":[["1","true",null],["2","true",null],["3","true",null],["4","true",null],["5","true",null],["6","true",null],["7","true",null],["8","true",null],["9","true",null],["10","true",null]]}],"transaction":[],"earlier":[],"locks":[],"premises":[],"cost":1.1,"purpose":"All are done.","undo":null}');
INSERT INTO "evidence" VALUES('NDWH8C','TRUNCATE truncated','{"counts":[{"table":"public.truncated","operation":"truncate","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[],"transaction":[],"earlier":[],"locks":[{"table":"public.truncated","mode":"AccessExclusiveLock","blocks":"reads and writes","size":"24 kB"}],"premises":[],"cost":null,"purpose":null,"undo":"TRUNCATE of public.truncated leaves no row images in the WAL"}');
INSERT INTO "evidence" VALUES('PS7KPC','UPDATE with_values SET done = true WHERE id <= $1','{"counts":[{"table":"public.with_values","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}],"values":["8"],"previews":[{"table":"public.with_values","columns":["id","done","seen"],"before":[["1","false",null],["2","false",null],["3","false",null],["4","false",null],["5","false",null],["6","false",null],["7","false",null],["8","false",null]],"after":[["1","true",null],["2","true",null],["3","true",null],["4","true",null],["5","true",null],["6","true",null],["7","true",null],["8","true",null]]}],"transaction":[],"earlier":[],"locks":[],"premises":[],"cost":1.12,"purpose":null,"undo":null}');
INSERT INTO "evidence" VALUES('6H86RF','UPDATE on_a_path SET done = true WHERE id <= 8','{"counts":[{"table":"public.on_a_path","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[{"table":"public.on_a_path","columns":["id","done","seen"],"before":[["1","false",null],["2","false",null],["3","false",null],["4","false",null],["5","false",null],["6","false",null],["7","false",null],["8","false",null]],"after":[["1","true",null],["2","true",null],["3","true",null],["4","true",null],["5","true",null],["6","true",null],["7","true",null],["8","true",null]]}],"transaction":[],"earlier":[],"locks":[],"premises":[],"cost":1.12,"purpose":null,"undo":null}');
INSERT INTO "evidence" VALUES('MBP9XJ','UPDATE fresh_values SET done = true, seen = ''2020-01-01 00:00:00+00'' WHERE id <= 8','{"counts":[{"table":"public.fresh_values","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[{"table":"public.fresh_values","columns":["id","done","seen"],"before":[["1","false",null],["2","false",null],["3","false",null],["4","false",null],["5","false",null],["6","false",null],["7","false",null],["8","false",null]],"after":[["1","true","2020-01-01 00:00:00+00"],["2","true","2020-01-01 00:00:00+00"],["3","true","2020-01-01 00:00:00+00"],["4","true","2020-01-01 00:00:00+00"],["5","true","2020-01-01 00:00:00+00"],["6","true","2020-01-01 00:00:00+00"],["7","true","2020-01-01 00:00:00+00"],["8","true","2020-01-01 00:00:00+00"]]}],"transaction":[],"earlier":[],"locks":[],"premises":[],"cost":1.12,"purpose":null,"undo":null}');
INSERT INTO "evidence" VALUES('V9DDNT','UPDATE in_parts SET done = true WHERE id = $1;
UPDATE in_parts SET done = true WHERE id = $1;
UPDATE in_parts SET done = true WHERE id = $1;
UPDATE in_parts SET done = true WHERE id = $1;
UPDATE in_parts SET done = true WHERE id = $1;
UPDATE in_parts SET done = true WHERE id = $1;
UPDATE in_parts SET done = true WHERE id = $1;
UPDATE in_parts SET done = true WHERE id = $1;','{"counts":[{"table":"public.in_parts","operation":"update","rows":8,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[],"transaction":[{"sql":"UPDATE in_parts SET done = true WHERE id = $1","count":1,"rows":1,"values":["1"],"error":null},{"sql":"UPDATE in_parts SET done = true WHERE id = $1","count":1,"rows":1,"values":["2"],"error":null},{"sql":"UPDATE in_parts SET done = true WHERE id = $1","count":1,"rows":1,"values":["3"],"error":null},{"sql":"UPDATE in_parts SET done = true WHERE id = $1","count":1,"rows":1,"values":["4"],"error":null},{"sql":"UPDATE in_parts SET done = true WHERE id = $1","count":1,"rows":1,"values":["5"],"error":null},{"sql":"UPDATE in_parts SET done = true WHERE id = $1","count":1,"rows":1,"values":["6"],"error":null},{"sql":"UPDATE in_parts SET done = true WHERE id = $1","count":1,"rows":1,"values":["7"],"error":null},{"sql":"UPDATE in_parts SET done = true WHERE id = $1","count":1,"rows":1,"values":["8"],"error":null}],"earlier":[],"locks":[],"premises":[],"cost":null,"purpose":null,"undo":null}');
INSERT INTO "evidence" VALUES('M7WPBR','SELECT finish(''in_one_query'');
UPDATE in_one_query SET done = true WHERE id = 1;','{"counts":[{"table":"public.in_one_query","operation":"update","rows":9,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[],"transaction":[{"sql":"SELECT finish(''in_one_query'')","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE in_one_query SET done = true WHERE id = 1","count":1,"rows":1,"values":[],"error":null}],"earlier":[],"locks":[],"premises":[],"cost":null,"purpose":null,"undo":null}');
INSERT INTO "evidence" VALUES('ZJD7KG','DELETE FROM with_savepoint WHERE id = 10;
ROLLBACK TO SAVEPOINT s /* undoes the 1 before it */;
SELECT finish(''with_savepoint'');','{"counts":[{"table":"public.with_savepoint","operation":"update","rows":8,"basis":"measured","total":11,"total_basis":"counted","via":null,"note":"may include rows that ROLLBACK TO has undone"},{"table":"public.with_savepoint","operation":"delete","rows":1,"basis":"measured","total":11,"total_basis":"counted","via":null,"note":"may include rows that ROLLBACK TO has undone"}],"values":[],"previews":[],"transaction":[{"sql":"DELETE FROM with_savepoint WHERE id = 10","count":1,"rows":1,"values":[],"error":null},{"sql":"ROLLBACK TO SAVEPOINT s /* undoes the 1 before it */","count":1,"rows":null,"values":[],"error":null},{"sql":"SELECT finish(''with_savepoint'')","count":1,"rows":1,"values":[],"error":null}],"earlier":[],"locks":[],"premises":[],"cost":null,"purpose":"undoes the 1 before it","undo":null}');
INSERT INTO "evidence" VALUES('JK2P54','/* All are done. */ UPDATE pending_statement SET done = true','{"counts":[{"table":"public.pending_statement","operation":"update","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[{"table":"public.pending_statement","columns":["id","done","seen"],"before":[["1","false",null],["2","false",null],["3","false",null],["4","false",null],["5","false",null],["6","false",null],["7","false",null],["8","false",null],["9","false",null],["10","false",null]],"after":[["1","true",null],["2","true",null],["3","true",null],["4","true",null],["5","true",null],["6","true",null],["7","true",null],["8","true",null],["9","true",null],["10","true",null]]}],"transaction":[],"earlier":[],"locks":[],"premises":[],"cost":1.1,"purpose":"All are done.","undo":null}');
INSERT INTO "evidence" VALUES('3SB4RT','UPDATE pending_commit SET done = true WHERE id = 1;
UPDATE pending_commit SET done = true WHERE id = 2;
UPDATE pending_commit SET done = true WHERE id = 3;
UPDATE pending_commit SET done = true WHERE id = 4;
UPDATE pending_commit SET done = true WHERE id = 5;
UPDATE pending_commit SET done = true WHERE id = 6;
UPDATE pending_commit SET done = true WHERE id = 7;
UPDATE pending_commit SET done = true WHERE id = 8;','{"counts":[{"table":"public.pending_commit","operation":"update","rows":8,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[],"transaction":[{"sql":"UPDATE pending_commit SET done = true WHERE id = 1","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE pending_commit SET done = true WHERE id = 2","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE pending_commit SET done = true WHERE id = 3","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE pending_commit SET done = true WHERE id = 4","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE pending_commit SET done = true WHERE id = 5","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE pending_commit SET done = true WHERE id = 6","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE pending_commit SET done = true WHERE id = 7","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE pending_commit SET done = true WHERE id = 8","count":1,"rows":1,"values":[],"error":null}],"earlier":[],"locks":[],"premises":[],"cost":null,"purpose":null,"undo":null}');
INSERT INTO "evidence" VALUES('DCW3M9','UPDATE rejected_statement SET done = true WHERE id <= $1','{"counts":[{"table":"public.rejected_statement","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}],"values":["8"],"previews":[{"table":"public.rejected_statement","columns":["id","done","seen"],"before":[["1","false",null],["2","false",null],["3","false",null],["4","false",null],["5","false",null],["6","false",null],["7","false",null],["8","false",null]],"after":[["1","true",null],["2","true",null],["3","true",null],["4","true",null],["5","true",null],["6","true",null],["7","true",null],["8","true",null]]}],"transaction":[],"earlier":[],"locks":[],"premises":[],"cost":1.12,"purpose":null,"undo":null}');
INSERT INTO "evidence" VALUES('3XCZQS','SELECT finish(''rejected_commit'');
UPDATE rejected_commit SET done = true WHERE id = 1;','{"counts":[{"table":"public.rejected_commit","operation":"update","rows":9,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[],"transaction":[{"sql":"SELECT finish(''rejected_commit'')","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE rejected_commit SET done = true WHERE id = 1","count":1,"rows":1,"values":[],"error":null}],"earlier":[],"locks":[],"premises":[],"cost":null,"purpose":null,"undo":null}');
INSERT INTO "evidence" VALUES('X84PW8','UPDATE spent SET done = true WHERE id <= 8','{"counts":[{"table":"public.spent","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[{"table":"public.spent","columns":["id","done","seen"],"before":[["1","false",null],["2","false",null],["3","false",null],["4","false",null],["5","false",null],["6","false",null],["7","false",null],["8","false",null]],"after":[["1","true",null],["2","true",null],["3","true",null],["4","true",null],["5","true",null],["6","true",null],["7","true",null],["8","true",null]]}],"transaction":[],"earlier":[],"locks":[],"premises":[],"cost":1.12,"purpose":null,"undo":null}');
CREATE TABLE failures (
	number INTEGER NOT NULL, 
	agent TEXT NOT NULL, 
	"database" TEXT NOT NULL, 
	sql TEXT NOT NULL, 
	error TEXT NOT NULL, 
	failed_at DOUBLE NOT NULL, 
	PRIMARY KEY (number)
);
CREATE TABLE filters (
	agent TEXT NOT NULL, 
	"database" TEXT NOT NULL, 
	table_name TEXT NOT NULL, 
	columns TEXT, 
	rows BIGINT NOT NULL, 
	sql TEXT NOT NULL, 
	filtered_at DOUBLE NOT NULL, 
	written_at DOUBLE NOT NULL, 
	PRIMARY KEY (agent, "database", table_name)
);
INSERT INTO "filters" VALUES('shop','shop','public.granted','[]',8,'UPDATE granted SET done = NOT done WHERE id <= 8',1.79827635088724040982e+09,1.79827635088724040982e+09);
INSERT INTO "filters" VALUES('shop','shop','public.in_parts','["id"]',1,'UPDATE in_parts SET done = true WHERE id = $1',1.79827635005206704142e+09,1.79827635005206704142e+09);
INSERT INTO "filters" VALUES('shop','shop','public.in_one_query','["id"]',1,'UPDATE in_one_query SET done = true WHERE id = 1',1.79827635017772388455e+09,1.79827635017772388455e+09);
INSERT INTO "filters" VALUES('shop','shop','public.with_savepoint','["id"]',1,'DELETE FROM with_savepoint WHERE id = 10',1.79827635030251979826e+09,1.79827635030251979826e+09);
INSERT INTO "filters" VALUES('shop','shop','public.pending_commit','["id"]',1,'UPDATE pending_commit SET done = true WHERE id = 8',1.79827635044990944866e+09,1.79827635044990944866e+09);
INSERT INTO "filters" VALUES('shop','shop','public.rejected_commit','["id"]',1,'UPDATE rejected_commit SET done = true WHERE id = 1',1.79827635062048292163e+09,1.79827635062048292163e+09);
INSERT INTO "filters" VALUES('shop','shop','public.spent','[]',8,'UPDATE spent SET done = true WHERE id <= 8',1.7982763507983539104e+09,1.7982763507983539104e+09);
INSERT INTO "filters" VALUES('shop','shop','public.authors','["id"]',1,'UPDATE authors SET name = ''renamed'', fee = 2 WHERE id = 2',1.79827635094881033896e+09,1.79827635094881033896e+09);
INSERT INTO "filters" VALUES('shop','shop','public.books',NULL,0,'',0.0,1.79827635095698928837e+09);
CREATE TABLE grants (
	id TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	tables TEXT, 
	rows BIGINT, 
	rows_used BIGINT NOT NULL, 
	reason TEXT, 
	approvals TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	revoked_at DOUBLE, 
	revoked_by TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "grants" VALUES('G-YNWPZT','shop','["public.granted"]',20,8,'A backfill.','[{"approver":"admin","groups":[],"at":1798276350.8375275,"fresh_values":false,"oidc":false}]',1.79827635083752751347e+09,4.95187635083752727494e+09,NULL,NULL);
CREATE TABLE identities (
	issuer TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	approver TEXT NOT NULL, 
	PRIMARY KEY (issuer, subject)
);
CREATE TABLE interlock_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT interlock_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "interlock_version" VALUES('0003');
CREATE TABLE observations (
	digest TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	"database" TEXT NOT NULL, 
	rule TEXT NOT NULL, 
	action TEXT NOT NULL, 
	shape TEXT NOT NULL, 
	times BIGINT NOT NULL, 
	first_at DOUBLE NOT NULL, 
	last_at DOUBLE NOT NULL, 
	PRIMARY KEY (digest)
);
INSERT INTO "observations" VALUES('c0c3d570cec2f214d2a3b7aa2af234192b6d7140e65faa4a0ef8197eb79635cb','shop','shop','no-where','hold','DELETE FROM granted',1,1.79827634161037588121e+09,1.79827634161037588121e+09);
CREATE TABLE record_checkpoints (
	chain TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	seq BIGINT NOT NULL, 
	at BIGINT NOT NULL, 
	hash TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	signature TEXT NOT NULL, 
	PRIMARY KEY (chain, kind, seq)
);
INSERT INTO "record_checkpoints" VALUES('1a2b19f73565c17df5e08','head',16,1798276349970328,'246af4ea2546d3cb41a0388ed127f119c73df3c33c3d362cf5e9fdb6e0820c41','cbfa49032fd88c4e14f12f38a69532e9ab833b34b0d792a929eba94b6da8e4d8','b7b128aa3cea470251c7ac150b5578f5090c916946a7847099c5d16f3d78b79ea82cfee034fcfcc85fda4a021c74db7144d13b041752537ad27f494dde53e709');
INSERT INTO "record_checkpoints" VALUES('1a2b19f7c6adceb6efec8','head',2,1798276350921547,'57edab01be95efb76a742e58d0364c9be155edcbe3fd60626f8ab2d71610d16e','cbfa49032fd88c4e14f12f38a69532e9ab833b34b0d792a929eba94b6da8e4d8','be8d7d1c4d2ffdaf7c5d0fea5b7d8e77ad453078cb73ff2998aaf37daf7ba31699d72477e1734b6071b228db16609109e6ab961f72747f5f675475684980d605');
INSERT INTO "record_checkpoints" VALUES('1a2b19f73565c17df5e08','head',47,1798276350960494,'7ac33ecbfd1c9b89e51663c9f543d9a3b30eee4b806a3136982aa8c18f29f14e','cbfa49032fd88c4e14f12f38a69532e9ab833b34b0d792a929eba94b6da8e4d8','4c25353938c97bcbfe7f6e0837a2dab2de269daca7d2efc1831cd81d4515de31f89913882b520a0a12f6aa19d155770cd61b543a7c15f321950b06daacfb5c0c');
INSERT INTO "record_checkpoints" VALUES('1a2b19f7c6adceb6efec8','head',3,1798276351044344,'1d4b3793d73d6b255b5a64ffa5bfdd7e9008c12b7382090d9566e5d5066ef566','cbfa49032fd88c4e14f12f38a69532e9ab833b34b0d792a929eba94b6da8e4d8','20436ef932c43d04debdf0435b7bfeed65e938f331a24e954d0791bd82ceb8ad26b03c4013c231052066a8935267ec4a3f0510639fab2b421dedd8df64add70c');
CREATE TABLE record_entries (
	chain TEXT NOT NULL, 
	seq BIGINT NOT NULL, 
	at BIGINT NOT NULL, 
	kind TEXT NOT NULL, 
	agent TEXT, 
	id TEXT, 
	tables TEXT NOT NULL, 
	entry TEXT NOT NULL, 
	hash TEXT NOT NULL, 
	PRIMARY KEY (chain, seq)
);
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',1,1798276349344666,'approver',NULL,NULL,'[]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":1,"at":1798276349344666,"kind":"approver","agent":null,"id":null,"tables":[],"body":{"approver":"oncall","event":"added","by":"admin","groups":["dba"],"admin":false}}','0c08fd1c5919e12df159b094ab6020258e211f6d3a2f817af8f803d8dde07b63');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',2,1798276349357674,'approver',NULL,NULL,'[]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":2,"at":1798276349357674,"kind":"approver","agent":null,"id":null,"tables":[],"body":{"approver":"revoked","event":"added","by":"admin","groups":["dba"],"admin":false}}','6a94c4019f40dfccafaf2036e4be3b637c0637d52fb3fbd0eb87f14fde43d4d0');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',3,1798276349370824,'approver',NULL,NULL,'[]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":3,"at":1798276349370824,"kind":"approver","agent":null,"id":null,"tables":[],"body":{"approver":"revoked","event":"revoked","by":"admin"}}','375a124df06b97fff07f817f00665844e2e7d0e146fe2db9b00df09dcb7fc07d');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',4,1798276349465390,'ticket','shop',NULL,'["public.no_where"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":4,"at":1798276349465390,"kind":"ticket","agent":"shop","id":null,"tables":["public.no_where"],"body":{"ticket":"XW4BTD","event":"opened","state":"pending","database":"shop","rules":["no-where","many-rows"],"role":"shop","gate":"text","key":"0a2b88e2b0c008758deaa35275033f3058a0c18f6d48d4c3e39335c5d5338760","sql":"/* All are done. */ UPDATE no_where SET done = true","counts":[{"table":"public.no_where","operation":"update","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]}}','bd0c5295942487e8f8331ca2073eb63e1a4bcbecb8c397ed2e67ec78ff9606d2');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',5,1798276349470665,'refusal','shop',NULL,'["public.no_where"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":5,"at":1798276349470665,"kind":"refusal","agent":"shop","id":null,"tables":["public.no_where"],"body":{"database":"shop","sql":"/* All are done. */ UPDATE no_where SET done = true","sqlstate":"55000","rules":["no-where","many-rows"],"ticket":"XW4BTD"}}','5cc1d819bbbbabf036f5463f4a9d92f4123474e34c54cdce0967e94e628e3fe8');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',6,1798276349553484,'ticket','shop',NULL,'["public.no_where"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":6,"at":1798276349553484,"kind":"ticket","agent":"shop","id":null,"tables":["public.no_where"],"body":{"ticket":"XW4BTD","event":"approved","state":"approved","database":"shop","rules":["no-where","many-rows"],"fresh_values":[],"by":"oncall"}}','40724ebe1f29a7c0243fbd68d26a9705d62b32d3e2479f7fb3ffe8a42e29b3cc');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',7,1798276349655874,'ticket','shop',NULL,'["public.truncated"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":7,"at":1798276349655874,"kind":"ticket","agent":"shop","id":null,"tables":["public.truncated"],"body":{"ticket":"NDWH8C","event":"opened","state":"pending","database":"shop","rules":["data-loss"],"role":"shop","gate":"text","key":"a27f5a5e2f6d124ba615813c15620375481294a92ee9b6b062f8eb67f3df1b23","sql":"TRUNCATE truncated","counts":[{"table":"public.truncated","operation":"truncate","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]}}','683a022011435ec99630baaa42d04a552cf37cf993431e6c4f12325522bac40d');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',8,1798276349659123,'refusal','shop',NULL,'["public.truncated"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":8,"at":1798276349659123,"kind":"refusal","agent":"shop","id":null,"tables":["public.truncated"],"body":{"database":"shop","sql":"TRUNCATE truncated","sqlstate":"55000","rules":["data-loss"],"ticket":"NDWH8C"}}','24a61afb803259423681d0dea28ad2a28d8c785d55b11a48cc4da81c29f6b994');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',9,1798276349680604,'ticket','shop',NULL,'["public.truncated"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":9,"at":1798276349680604,"kind":"ticket","agent":"shop","id":null,"tables":["public.truncated"],"body":{"ticket":"NDWH8C","event":"approved","state":"approved","database":"shop","rules":["data-loss"],"fresh_values":[],"by":"oncall"}}','41556eeff45acdbbb50b149a3cfa06a86dfd01b4fdd86a3d2b6fdfcefd7edef3');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',10,1798276349765782,'ticket','shop',NULL,'["public.with_values"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":10,"at":1798276349765782,"kind":"ticket","agent":"shop","id":null,"tables":["public.with_values"],"body":{"ticket":"PS7KPC","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"estimate","key":"e141535aac2de7e89a7220f57927adca6d299a52e40dbf12afc1cef03666ba55","sql":"UPDATE with_values SET done = true WHERE id <= $1","counts":[{"table":"public.with_values","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]}}','d5ac4908452db5c2c80c8ad77a25673a65e0b4d14c75f9de975ca44ec4c11174');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',11,1798276349773594,'refusal','shop',NULL,'["public.with_values"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":11,"at":1798276349773594,"kind":"refusal","agent":"shop","id":null,"tables":["public.with_values"],"body":{"database":"shop","sql":"UPDATE with_values SET done = true WHERE id <= $1","sqlstate":"55000","rules":["many-rows"],"ticket":"PS7KPC"}}','d353f43224744863f0e0a83822bff05d83272b102d20d12525e33ff1115f225c');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',12,1798276349809802,'ticket','shop',NULL,'["public.with_values"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":12,"at":1798276349809802,"kind":"ticket","agent":"shop","id":null,"tables":["public.with_values"],"body":{"ticket":"PS7KPC","event":"approved","state":"approved","database":"shop","rules":["many-rows"],"fresh_values":[],"by":"oncall"}}','402d870030cef09d493d3ff2cff3c10f201095e0c541bb0bbb8080a66d141679');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',13,1798276349866050,'ticket','shop',NULL,'["public.on_a_path"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":13,"at":1798276349866050,"kind":"ticket","agent":"shop","id":null,"tables":["public.on_a_path"],"body":{"ticket":"6H86RF","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"estimate","key":"7b1288bff7b0ea991e43135de7414ca5cf97d065a370cce3f898fae8e00a477d","sql":"UPDATE on_a_path SET done = true WHERE id <= 8","counts":[{"table":"public.on_a_path","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]}}','89074cc300a8fa86261f641d997967071b663c2480b7234fd7b8299d499ce152');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',14,1798276349868847,'refusal','shop',NULL,'["public.on_a_path"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":14,"at":1798276349868847,"kind":"refusal","agent":"shop","id":null,"tables":["public.on_a_path"],"body":{"database":"shop","sql":"UPDATE on_a_path SET done = true WHERE id <= 8","sqlstate":"55000","rules":["many-rows"],"ticket":"6H86RF"}}','c940b5550fbe4f7911d318173622fc78d9505199bc6790908a5329c2b60cbb3c');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',15,1798276349890833,'ticket','shop',NULL,'["public.on_a_path"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":15,"at":1798276349890833,"kind":"ticket","agent":"shop","id":null,"tables":["public.on_a_path"],"body":{"ticket":"6H86RF","event":"approved","state":"approved","database":"shop","rules":["many-rows"],"fresh_values":[],"by":"oncall"}}','d125637afa68f487e633b54de56aefd8e7e120996efbe599f5a8f250423592e4');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',16,1798276349970328,'ticket','shop',NULL,'["public.fresh_values"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":16,"at":1798276349970328,"kind":"ticket","agent":"shop","id":null,"tables":["public.fresh_values"],"body":{"ticket":"MBP9XJ","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"estimate","key":"eb9341facdbd9302a13d9d64cae0c85b26f4c126fbd34cbc3a02a792767d193e","sql":"UPDATE fresh_values SET done = true, seen = ''2020-01-01 00:00:00+00'' WHERE id <= 8","counts":[{"table":"public.fresh_values","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]}}','246af4ea2546d3cb41a0388ed127f119c73df3c33c3d362cf5e9fdb6e0820c41');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',17,1798276349975563,'refusal','shop',NULL,'["public.fresh_values"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":17,"at":1798276349975563,"kind":"refusal","agent":"shop","id":null,"tables":["public.fresh_values"],"body":{"database":"shop","sql":"UPDATE fresh_values SET done = true, seen = ''2020-01-01 00:00:00+00'' WHERE id <= 8","sqlstate":"55000","rules":["many-rows"],"ticket":"MBP9XJ"}}','612c6eb7b8c9384a27bdff29aafbc579e36d2cb8792c96522d7e802df53874d1');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',18,1798276350008638,'ticket','shop',NULL,'["public.fresh_values"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":18,"at":1798276350008638,"kind":"ticket","agent":"shop","id":null,"tables":["public.fresh_values"],"body":{"ticket":"MBP9XJ","event":"approved","state":"approved","database":"shop","rules":["many-rows"],"fresh_values":["seen: timestamp"],"by":"oncall"}}','35cf5ea7af43f740439e3b0d5816ce0fd860149aa91cf98b9b4a99743f6e393c');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',19,1798276350089497,'ticket','shop',NULL,'["public.in_parts"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":19,"at":1798276350089497,"kind":"ticket","agent":"shop","id":null,"tables":["public.in_parts"],"body":{"ticket":"V9DDNT","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"measure","key":"ddf434709c1263b2db0f027600cfc502e8e40ee5c44e84a341a5ba2f96b23c52","sql":"UPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;","counts":[{"table":"public.in_parts","operation":"update","rows":8,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}]}}','98a08f701adb3fee5a67f452740ea9f1b0c7e4c86593d55e6dc40922278af79a');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',20,1798276350094235,'refusal','shop',NULL,'[]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":20,"at":1798276350094235,"kind":"refusal","agent":"shop","id":null,"tables":[],"body":{"database":"shop","sql":"COMMIT","sqlstate":"55000","rules":["many-rows"],"ticket":"V9DDNT"}}','2c00e96c83835faad9207f85a4d8402e05408c888f44d4655718b331449cdb21');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',21,1798276350124575,'ticket','shop',NULL,'["public.in_parts"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":21,"at":1798276350124575,"kind":"ticket","agent":"shop","id":null,"tables":["public.in_parts"],"body":{"ticket":"V9DDNT","event":"approved","state":"approved","database":"shop","rules":["many-rows"],"fresh_values":[],"by":"oncall"}}','5f9008b8f1262fb993c5e21cd0dd5aa746f5f701e1de25c2eed7c121090e7857');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',22,1798276350199208,'ticket','shop',NULL,'["public.in_one_query"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":22,"at":1798276350199208,"kind":"ticket","agent":"shop","id":null,"tables":["public.in_one_query"],"body":{"ticket":"M7WPBR","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"measure","key":"7211343c7c0b827cb8a3329169c24b3dd5b676958085bfc8f44fb5a948997741","sql":"SELECT finish(''in_one_query'');\nUPDATE in_one_query SET done = true WHERE id = 1;","counts":[{"table":"public.in_one_query","operation":"update","rows":9,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}]}}','d0f0971800e1b4478fb713428d74aef750644a478f2b05150d31cf0c4adbaa27');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',23,1798276350203206,'refusal','shop',NULL,'[]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":23,"at":1798276350203206,"kind":"refusal","agent":"shop","id":null,"tables":[],"body":{"database":"shop","sql":"COMMIT","sqlstate":"55000","rules":["many-rows"],"ticket":"M7WPBR"}}','ecef9965f1acb814ce8d6bc6e3cb7a9849c54f8e17fb0df605619464b369206a');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',24,1798276350253412,'ticket','shop',NULL,'["public.in_one_query"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":24,"at":1798276350253412,"kind":"ticket","agent":"shop","id":null,"tables":["public.in_one_query"],"body":{"ticket":"M7WPBR","event":"approved","state":"approved","database":"shop","rules":["many-rows"],"fresh_values":[],"by":"oncall"}}','2060c3cac4552ad149921e51edc4349dcc6904c457fce18ec8cc2430f8c5cb75');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',25,1798276350322754,'ticket','shop',NULL,'["public.with_savepoint"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":25,"at":1798276350322754,"kind":"ticket","agent":"shop","id":null,"tables":["public.with_savepoint"],"body":{"ticket":"ZJD7KG","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"measure","key":"a2a73c2b231312b8be0b8dafaba271074ef72520709aecb9b4c70eb1422bf770","sql":"DELETE FROM with_savepoint WHERE id = 10;\nROLLBACK TO SAVEPOINT s /* undoes the 1 before it */;\nSELECT finish(''with_savepoint'');","counts":[{"table":"public.with_savepoint","operation":"update","rows":8,"basis":"measured","total":11,"total_basis":"counted","via":null,"note":"may include rows that ROLLBACK TO has undone"},{"table":"public.with_savepoint","operation":"delete","rows":1,"basis":"measured","total":11,"total_basis":"counted","via":null,"note":"may include rows that ROLLBACK TO has undone"}]}}','75cee3d73b9852b071c5f7b6761eb626542ca0c13316709c221597381fd7cfd5');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',26,1798276350331694,'refusal','shop',NULL,'[]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":26,"at":1798276350331694,"kind":"refusal","agent":"shop","id":null,"tables":[],"body":{"database":"shop","sql":"COMMIT","sqlstate":"55000","rules":["many-rows"],"ticket":"ZJD7KG"}}','552fbda344a39741ba7b688233dc4246cd9870737f6656dcecb12843007ccb18');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',27,1798276350357425,'ticket','shop',NULL,'["public.with_savepoint"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":27,"at":1798276350357425,"kind":"ticket","agent":"shop","id":null,"tables":["public.with_savepoint"],"body":{"ticket":"ZJD7KG","event":"approved","state":"approved","database":"shop","rules":["many-rows"],"fresh_values":[],"by":"oncall"}}','149dd7ce8b3805121cf5541ed6c3e1b98c819915ef3ece272808de0ee9920f72');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',28,1798276350402782,'ticket','shop',NULL,'["public.pending_statement"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":28,"at":1798276350402782,"kind":"ticket","agent":"shop","id":null,"tables":["public.pending_statement"],"body":{"ticket":"JK2P54","event":"opened","state":"pending","database":"shop","rules":["no-where","many-rows"],"role":"shop","gate":"text","key":"9e7fa5945ef651bded6d937c3aead99db4944d55fc0df5884a822abaad76dd0b","sql":"/* All are done. */ UPDATE pending_statement SET done = true","counts":[{"table":"public.pending_statement","operation":"update","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]}}','4772607147713ce11e0513b43d09241bf839a5ae119f2d18643747d4b19ef3c0');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',29,1798276350406375,'refusal','shop',NULL,'["public.pending_statement"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":29,"at":1798276350406375,"kind":"refusal","agent":"shop","id":null,"tables":["public.pending_statement"],"body":{"database":"shop","sql":"/* All are done. */ UPDATE pending_statement SET done = true","sqlstate":"55000","rules":["no-where","many-rows"],"ticket":"JK2P54"}}','2c5f936634b8fb9df6e42789911db9ada1743039fb86db4eb7118b5cec4d2a3b');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',30,1798276350481862,'ticket','shop',NULL,'["public.pending_commit"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":30,"at":1798276350481862,"kind":"ticket","agent":"shop","id":null,"tables":["public.pending_commit"],"body":{"ticket":"3SB4RT","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"measure","key":"f2cbcdc09f47dd1ca2a73c5ae8bcbd6028048a9cd273fd3d836bf449990c0522","sql":"UPDATE pending_commit SET done = true WHERE id = 1;\nUPDATE pending_commit SET done = true WHERE id = 2;\nUPDATE pending_commit SET done = true WHERE id = 3;\nUPDATE pending_commit SET done = true WHERE id = 4;\nUPDATE pending_commit SET done = true WHERE id = 5;\nUPDATE pending_commit SET done = true WHERE id = 6;\nUPDATE pending_commit SET done = true WHERE id = 7;\nUPDATE pending_commit SET done = true WHERE id = 8;","counts":[{"table":"public.pending_commit","operation":"update","rows":8,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}]}}','74b55fc0054264dbd98149a28c312a5ffeea5e99888e720a987fed36c8be4f78');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',31,1798276350486217,'refusal','shop',NULL,'[]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":31,"at":1798276350486217,"kind":"refusal","agent":"shop","id":null,"tables":[],"body":{"database":"shop","sql":"COMMIT","sqlstate":"55000","rules":["many-rows"],"ticket":"3SB4RT"}}','c05bf754bbcd822beb770ed9036976184e68f13cada57a5f2a6e92c50f80d4f5');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',32,1798276350557009,'ticket','shop',NULL,'["public.rejected_statement"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":32,"at":1798276350557009,"kind":"ticket","agent":"shop","id":null,"tables":["public.rejected_statement"],"body":{"ticket":"DCW3M9","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"estimate","key":"6f1da8030ec9529900ce6d163d3361c360b3d6808933aa2fc476aabcdce81d4f","sql":"UPDATE rejected_statement SET done = true WHERE id <= $1","counts":[{"table":"public.rejected_statement","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]}}','3ded06323f5719b297ef1ef40fd59c9d0787834c2e506628b1d29984b54834c2');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',33,1798276350562358,'refusal','shop',NULL,'["public.rejected_statement"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":33,"at":1798276350562358,"kind":"refusal","agent":"shop","id":null,"tables":["public.rejected_statement"],"body":{"database":"shop","sql":"UPDATE rejected_statement SET done = true WHERE id <= $1","sqlstate":"55000","rules":["many-rows"],"ticket":"DCW3M9"}}','b0b8beb6cbca95ca589b21a9807e255d91c0943c0a37f2532bfd2d4384021c03');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',34,1798276350593056,'ticket','shop',NULL,'["public.rejected_statement"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":34,"at":1798276350593056,"kind":"ticket","agent":"shop","id":null,"tables":["public.rejected_statement"],"body":{"ticket":"DCW3M9","event":"rejected","state":"rejected","database":"shop","rules":["many-rows"],"by":"admin","reason":"Leave rejected_statement as it is."}}','4ea0d5bcb551488a0e6f1aa5510e104e61987bb81fb26a16163f75f21583680b');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',35,1798276350635500,'ticket','shop',NULL,'["public.rejected_commit"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":35,"at":1798276350635500,"kind":"ticket","agent":"shop","id":null,"tables":["public.rejected_commit"],"body":{"ticket":"3XCZQS","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"measure","key":"9861994d43977bff5fe11ac2befb42c3bb34f798a1e302a1661f57178a2437f5","sql":"SELECT finish(''rejected_commit'');\nUPDATE rejected_commit SET done = true WHERE id = 1;","counts":[{"table":"public.rejected_commit","operation":"update","rows":9,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}]}}','a4b2ae393d41777310d2e7985f7eb0df4864d148c63aa0fd0081f1ffaada0702');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',36,1798276350638773,'refusal','shop',NULL,'[]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":36,"at":1798276350638773,"kind":"refusal","agent":"shop","id":null,"tables":[],"body":{"database":"shop","sql":"COMMIT","sqlstate":"55000","rules":["many-rows"],"ticket":"3XCZQS"}}','d7f740fa548266c3051720ea29646aebfad2266ed959d0460ebeb8600923b348');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',37,1798276350675637,'ticket','shop',NULL,'["public.rejected_commit"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":37,"at":1798276350675637,"kind":"ticket","agent":"shop","id":null,"tables":["public.rejected_commit"],"body":{"ticket":"3XCZQS","event":"rejected","state":"rejected","database":"shop","rules":["many-rows"],"by":"admin","reason":"Leave rejected_commit as it is."}}','bc31bb8b20dfe533c9b608237ea54bbc15678f0b73a326719f565b4815025ba1');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',38,1798276350732910,'ticket','shop',NULL,'["public.spent"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":38,"at":1798276350732910,"kind":"ticket","agent":"shop","id":null,"tables":["public.spent"],"body":{"ticket":"X84PW8","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"estimate","key":"aff82c1dc6bddad9483937389c2a363dc8decb826f1acb241d53ce5e760fe50e","sql":"UPDATE spent SET done = true WHERE id <= 8","counts":[{"table":"public.spent","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]}}','ebe2f865bd9967c6da20976480b6aef7c14f9716fb05fd7f25db30697715cc5e');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',39,1798276350738926,'refusal','shop',NULL,'["public.spent"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":39,"at":1798276350738926,"kind":"refusal","agent":"shop","id":null,"tables":["public.spent"],"body":{"database":"shop","sql":"UPDATE spent SET done = true WHERE id <= 8","sqlstate":"55000","rules":["many-rows"],"ticket":"X84PW8"}}','142baa7da2c4fbeb5594cfce1600d37235910e5ec015013b6c5f286ddbf764a2');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',40,1798276350759358,'ticket','shop',NULL,'["public.spent"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":40,"at":1798276350759358,"kind":"ticket","agent":"shop","id":null,"tables":["public.spent"],"body":{"ticket":"X84PW8","event":"approved","state":"approved","database":"shop","rules":["many-rows"],"fresh_values":[],"by":"oncall"}}','49ba3f393e8a7fe149d5da5915780e57b32ee668b2a3efd94ab3295bf57abca1');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',41,1798276350789735,'ticket','shop',NULL,'["public.spent"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":41,"at":1798276350789735,"kind":"ticket","agent":"shop","id":null,"tables":["public.spent"],"body":{"ticket":"X84PW8","event":"spent","state":"spent","database":"shop","rules":["many-rows"],"outcome":"unknown"}}','6da0641a7054dc0bdab7f8fb07cf8aa7a0726f6d3d343eff3ce3f7b0637a16bd');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',42,1798276350811104,'commit','shop','1a2b19f8359f6addff569','["public.spent"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":42,"at":1798276350811104,"kind":"commit","agent":"shop","id":"1a2b19f8359f6addff569","tables":["public.spent"],"body":{"database":"shop","role":"shop","search_path":"public","statements":[{"sql":"UPDATE spent SET done = true WHERE id <= 8","values":[],"rows":8,"kind":"update"}],"omitted":0,"changes":[{"table":"public.spent","operation":"update","rows":8}],"reported":[{"table":"public.spent","operation":"update","rows":8}],"tickets":["X84PW8"],"grant":null,"verdict":"hold","rules":["many-rows"]}}','ea1aa69c9bf26cf4cb7089d50825dc7675df4058413090e0f87aa1946ae44432');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',43,1798276350820508,'ticket','shop',NULL,'["public.spent"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":43,"at":1798276350820508,"kind":"ticket","agent":"shop","id":null,"tables":["public.spent"],"body":{"ticket":"X84PW8","event":"settled","state":"spent","database":"shop","rules":["many-rows"],"outcome":"committed","transaction":"1a2b19f8359f6addff569"}}','b39c0926eeb21c1c63d00b83c714952099f24a8505e2857ab0733e1198ed8624');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',44,1798276350849641,'grant','shop',NULL,'["public.granted"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":44,"at":1798276350849641,"kind":"grant","agent":"shop","id":null,"tables":["public.granted"],"body":{"grant":"G-YNWPZT","event":"created","rows_used":0,"by":"admin","tables":["public.granted"],"rows":20,"reason":"A backfill.","seconds":3153600000}}','b28fc7698f0ff57ff71c3c281d2468e2ba809262014b8068cab66f6cc55bdd83');
INSERT INTO "record_entries" VALUES('1a2b19f7c6adceb6efec8',1,1798276350919272,'images',NULL,'1a2b19f8359f6addff569','["public.spent"]','{"v":1,"chain":"1a2b19f7c6adceb6efec8","seq":1,"at":1798276350919272,"kind":"images","agent":null,"id":"1a2b19f8359f6addff569","tables":["public.spent"],"body":{"database":"shop","encoding":"UTF8","stored":1798276350919171,"xid":754,"position":38173544,"committed":1798276350809805,"counts":[{"table":"public.spent","operation":"update","rows":8}],"chunks":[[8,"237ac92d97f9f4b3266b6c0e5a063fb8f1b1cde816744edf36b0db9d1978bc23"]],"notes":{"16458":{"key":["id"]}},"truncated":[],"partial":[]}}','b43fa7b30c6927845cffde6c6db4500f2140aa2e811329f0b4714247ab0d14a0');
INSERT INTO "record_entries" VALUES('1a2b19f7c6adceb6efec8',2,1798276350921547,'images',NULL,'1a2b19f83b4976798801c','["public.granted"]','{"v":1,"chain":"1a2b19f7c6adceb6efec8","seq":2,"at":1798276350921547,"kind":"images","agent":null,"id":"1a2b19f83b4976798801c","tables":["public.granted"],"body":{"database":"shop","encoding":"UTF8","stored":1798276350921444,"xid":755,"position":38174416,"committed":1798276350903716,"counts":[{"table":"public.granted","operation":"update","rows":8}],"chunks":[[8,"ea1233621b0abcd8f6e5ec0b810b23966436f4badd2e6ffb762c13ba9bcaac40"]],"notes":{"16464":{"key":["id"]}},"truncated":[],"partial":[]}}','57edab01be95efb76a742e58d0364c9be155edcbe3fd60626f8ab2d71610d16e');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',45,1798276350900340,'grant','shop',NULL,'["public.granted"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":45,"at":1798276350900340,"kind":"grant","agent":"shop","id":null,"tables":["public.granted"],"body":{"grant":"G-YNWPZT","event":"charged","rows_used":8,"charged":8}}','8978f44a92bd076564e87dc85c6416b61b25d22f312746c60334bf0f8a902e11');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',46,1798276350904241,'commit','shop','1a2b19f83b4976798801c','["public.granted"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":46,"at":1798276350904241,"kind":"commit","agent":"shop","id":"1a2b19f83b4976798801c","tables":["public.granted"],"body":{"database":"shop","role":"shop","search_path":"public","statements":[{"sql":"UPDATE granted SET done = NOT done WHERE id <= 8","values":[],"rows":8,"kind":"update"}],"omitted":0,"changes":[{"table":"public.granted","operation":"update","rows":8}],"reported":[{"table":"public.granted","operation":"update","rows":8}],"tickets":[],"grant":"G-YNWPZT","verdict":"hold","rules":["many-rows"]}}','189029a7ac345bcd57647b28fbe12d473a93ae9f161e3c736f7f85ea845056d8');
INSERT INTO "record_entries" VALUES('1a2b19f73565c17df5e08',47,1798276350960494,'commit','shop','1a2b19f83ef053c189d5a','["public.authors","public.books"]','{"v":1,"chain":"1a2b19f73565c17df5e08","seq":47,"at":1798276350960494,"kind":"commit","agent":"shop","id":"1a2b19f83ef053c189d5a","tables":["public.authors","public.books"],"body":{"database":"shop","role":"shop","search_path":"public","statements":[{"sql":"DELETE FROM authors WHERE id = 1","values":[],"rows":1,"kind":"delete"},{"sql":"UPDATE authors SET name = ''renamed'', fee = 2 WHERE id = 2","values":[],"rows":1,"kind":"update"},{"sql":"INSERT INTO books VALUES (4, 2, NULL)","values":[],"rows":1,"kind":"insert"}],"omitted":0,"changes":[{"table":"public.authors","operation":"update","rows":1},{"table":"public.authors","operation":"delete","rows":1},{"table":"public.books","operation":"insert","rows":1},{"table":"public.books","operation":"delete","rows":2}],"reported":[{"table":"public.authors","operation":"delete","rows":1},{"table":"public.authors","operation":"update","rows":1},{"table":"public.books","operation":"insert","rows":1}],"tickets":[],"grant":null,"verdict":"allow","rules":[]}}','7ac33ecbfd1c9b89e51663c9f543d9a3b30eee4b806a3136982aa8c18f29f14e');
INSERT INTO "record_entries" VALUES('1a2b19f7c6adceb6efec8',3,1798276351044344,'images',NULL,'1a2b19f83ef053c189d5a','["public.authors","public.books"]','{"v":1,"chain":"1a2b19f7c6adceb6efec8","seq":3,"at":1798276351044344,"kind":"images","agent":null,"id":"1a2b19f83ef053c189d5a","tables":["public.authors","public.books"],"body":{"database":"shop","encoding":"UTF8","stored":1798276351043416,"xid":756,"position":38175168,"committed":1798276350959923,"counts":[{"table":"public.authors","operation":"delete","rows":1},{"table":"public.books","operation":"delete","rows":2},{"table":"public.authors","operation":"update","rows":1},{"table":"public.books","operation":"insert","rows":1}],"chunks":[[5,"45a6ef25e93fa4e3989a5124459e76fccabac4a1301b4aa807dd2585bf34231e"]],"notes":{"16472":{"key":["id"]},"16479":{"key":["id"]}},"truncated":[],"partial":[]}}','1d4b3793d73d6b255b5a64ffa5bfdd7e9008c12b7382090d9566e5d5066ef566');
CREATE TABLE record_images (
	id TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	at BIGINT NOT NULL, 
	data BLOB NOT NULL, 
	PRIMARY KEY (id, number)
);
INSERT INTO "record_images" VALUES('1a2b19f8359f6addff569',0,1798276350919171,X'017801636060B00D626070F02A284DCAC94C66282E48CD2B6148636066CC4C610002F1FF40C098929F970AE2098079C5A9A979400ECB02100FC8500D0519E0CFC05C02E4301A82C9B43C3F147E094807AA42233485103E1685C6680A217C2C0A4DD01442F858149AA22984F0B12834435308E16351688EA610C2C7A2D0024D21845F920700560643DC');
INSERT INTO "record_images" VALUES('1a2b19f83b4976798801c',0,1798276350921444,X'017801636060B00F6260700828284DCAC94C66482F4ACC2B494D6148636066CC4C610002F1FF40C098929F970AE2098079C5A9A979400ECB02100FC8500D0519E1CFC05C02E4301A82C9B43C3F147E094807AA42233485103E1685C6680A217C2C0A4DD01442F858149AA22984F0B12834435308E16351688EA610C2C7A2D0024D21845F9207009F6344CF');
INSERT INTO "record_images" VALUES('1a2b19f83ef053c189d5a',0,1798276351043416,X'017801636060F00D6260708828284DCAC94C66482C2DC9C82F2A6648636061CC4C610002F1FF40C09897989B0AE249827969A9200EDB1230A72023BF241F242708E2026903179081FE0C2C25400EA32188E42C284ACDCD3CBCA22815C46331D433350031D8622A0C0CD2D2802C7B9023E2A18E48CACFCF06398119C50910A701D5429D5492985E0CE4307F845AAB04B236DE9F8119612DD4F2EA441DA5248564A55AA0725114554610B5794009F35064578325D88A5393F3F352F2F2FCA07E018BB217A582422305ACD508A455D41364B31FD46613A80400D62B57F7');
CREATE TABLE record_recorder (
	name TEXT NOT NULL, 
	secret TEXT NOT NULL, 
	owner TEXT, 
	beat_at DOUBLE NOT NULL, 
	status TEXT NOT NULL, 
	coverage TEXT, 
	PRIMARY KEY (name)
);
INSERT INTO "record_recorder" VALUES('recorder','202909471b5caa6542eea5d78ef0e80622d7b86826f047d6ef05353192f85af9',NULL,1.7982763510985517502e+09,'{"v":1,"owner":"1a2b19f736967a00d3133","problem":null,"database":"shop","encoding":"UTF8","source":"7000000000000000002/16385","position":38175168,"lag_bytes":0,"read_until":1798276351.09625,"slotless":false,"in_gap":false,"mismatches":0,"gaps":0,"coverage":"085252f1f64c3a680588bed3babd5388fedc7234e16153954f157552d87b98ca"}','{"covered":["public.authors","public.books","public.fresh_values","public.granted","public.in_one_query","public.in_parts","public.no_where","public.on_a_path","public.pending_commit","public.pending_statement","public.rejected_commit","public.rejected_statement","public.spent","public.truncated","public.with_savepoint","public.with_values"],"uncovered":{}}');
CREATE TABLE record_unchecked (
	id TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	counts TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE sessions (
	secret_hash TEXT NOT NULL, 
	approver TEXT NOT NULL, 
	token_hash TEXT NOT NULL, 
	groups TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY (secret_hash)
);
CREATE TABLE tickets (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	state TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	"database" TEXT NOT NULL, 
	role TEXT NOT NULL, 
	search_path TEXT NOT NULL, 
	system_identifier TEXT, 
	gate TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	loose_key TEXT, 
	sql TEXT NOT NULL, 
	sql_length BIGINT NOT NULL, 
	rules TEXT NOT NULL, 
	tables TEXT NOT NULL, 
	matches TEXT NOT NULL, 
	counts TEXT NOT NULL, 
	fresh_values TEXT NOT NULL, 
	approvals TEXT NOT NULL, 
	fresh_values_allowed BOOLEAN NOT NULL, 
	created_at DOUBLE NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	decided_at DOUBLE, 
	decided_by TEXT, 
	reason TEXT, 
	spent_at DOUBLE, 
	outcome TEXT, 
	transaction_id TEXT, 
	PRIMARY KEY (number)
);
INSERT INTO "tickets" VALUES(1,'XW4BTD','approved','shop','shop','shop','public','7000000000000000002','text','0a2b88e2b0c008758deaa35275033f3058a0c18f6d48d4c3e39335c5d5338760',NULL,'/* All are done. */ UPDATE no_where SET done = true',51,'["no-where","many-rows"]','["public.no_where"]','[{"rule":"no-where","action":"hold","message":"With no WHERE, or one that is always true, this changes every row. Check that every row is meant.","group":null,"approvers":1},{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \"update\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]','[{"table":"public.no_where","operation":"update","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]','[]','[{"approver":"oncall","groups":["dba"],"at":1798276349.5362837,"fresh_values":false,"oidc":false}]',0,1.79827634945558619493e+09,4.95187634953628349294e+09,1.79827634953628373148e+09,'oncall',NULL,NULL,NULL,NULL);
INSERT INTO "tickets" VALUES(2,'NDWH8C','approved','shop','shop','shop','public','7000000000000000002','text','a27f5a5e2f6d124ba615813c15620375481294a92ee9b6b062f8eb67f3df1b23',NULL,'TRUNCATE truncated',18,'["data-loss"]','["public.truncated"]','[{"rule":"data-loss","action":"hold","message":"This drops or empties something, and what it holds is lost at COMMIT. Check that nothing still needs it.","group":null,"approvers":1}]','[{"table":"public.truncated","operation":"truncate","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]','[]','[{"approver":"oncall","groups":["dba"],"at":1798276349.6780598,"fresh_values":false,"oidc":false}]',0,1.79827634964907598497e+09,4951876349.67806,1.79827634967805981636e+09,'oncall',NULL,NULL,NULL,NULL);
INSERT INTO "tickets" VALUES(3,'PS7KPC','approved','shop','shop','shop','public','7000000000000000002','estimate','e141535aac2de7e89a7220f57927adca6d299a52e40dbf12afc1cef03666ba55',NULL,'UPDATE with_values SET done = true WHERE id <= $1',49,'["many-rows"]','["public.with_values"]','[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \"update\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]','[{"table":"public.with_values","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]','[]','[{"approver":"oncall","groups":["dba"],"at":1798276349.8012273,"fresh_values":false,"oidc":false}]',0,1.79827634975289964679e+09,4.9518763498012275696e+09,1.79827634980122733118e+09,'oncall',NULL,NULL,NULL,NULL);
INSERT INTO "tickets" VALUES(4,'6H86RF','approved','shop','shop','shop','archive,public','7000000000000000002','estimate','7b1288bff7b0ea991e43135de7414ca5cf97d065a370cce3f898fae8e00a477d',NULL,'UPDATE on_a_path SET done = true WHERE id <= 8',46,'["many-rows"]','["public.on_a_path"]','[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \"update\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]','[{"table":"public.on_a_path","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]','[]','[{"approver":"oncall","groups":["dba"],"at":1798276349.8880172,"fresh_values":false,"oidc":false}]',0,1.79827634986054754259e+09,4.95187634988801765427e+09,1.79827634988801717758e+09,'oncall',NULL,NULL,NULL,NULL);
INSERT INTO "tickets" VALUES(5,'MBP9XJ','approved','shop','shop','shop','public','7000000000000000002','estimate','eb9341facdbd9302a13d9d64cae0c85b26f4c126fbd34cbc3a02a792767d193e','4f65942497eb6b96b81f905221e5dd39be6cc228505546d05d4a27ee050c36be','UPDATE fresh_values SET done = true, seen = ''2020-01-01 00:00:00+00'' WHERE id <= 8',82,'["many-rows"]','["public.fresh_values"]','[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \"update\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]','[{"table":"public.fresh_values","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]','["seen: timestamp"]','[{"approver":"oncall","groups":["dba"],"at":1798276350.0045848,"fresh_values":true,"oidc":false}]',1,1.79827634996275711057e+09,4.95187635000458526617e+09,1.79827635000458478922e+09,'oncall',NULL,NULL,NULL,NULL);
INSERT INTO "tickets" VALUES(6,'V9DDNT','approved','shop','shop','shop','public','7000000000000000002','measure','ddf434709c1263b2db0f027600cfc502e8e40ee5c44e84a341a5ba2f96b23c52',NULL,'UPDATE in_parts SET done = true WHERE id = $1;
UPDATE in_parts SET done = true WHERE id = $1;
UPDATE in_parts SET done = true WHERE id = $1;
UPDATE in_parts SET done = true WHERE id = $1;
UPDATE in_parts SET done = true WHERE id = $1;
UPDATE in_parts SET done = true WHERE id = $1;
UPDATE in_parts SET done = true WHERE id = $1;
UPDATE in_parts SET done = true WHERE id = $1;',375,'["many-rows"]','["public.in_parts"]','[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \"update\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]','[{"table":"public.in_parts","operation":"update","rows":8,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}]','[]','[{"approver":"oncall","groups":["dba"],"at":1798276350.1197681,"fresh_values":false,"oidc":false}]',0,1.79827635008337759973e+09,4.95187635011976814286e+09,1.79827635011976814266e+09,'oncall',NULL,NULL,NULL,NULL);
INSERT INTO "tickets" VALUES(7,'M7WPBR','approved','shop','shop','shop','public','7000000000000000002','measure','7211343c7c0b827cb8a3329169c24b3dd5b676958085bfc8f44fb5a948997741',NULL,'SELECT finish(''in_one_query'');
UPDATE in_one_query SET done = true WHERE id = 1;',80,'["many-rows"]','["public.in_one_query"]','[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \"update\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]','[{"table":"public.in_one_query","operation":"update","rows":9,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}]','[]','[{"approver":"oncall","groups":["dba"],"at":1798276350.2456663,"fresh_values":false,"oidc":false}]',0,1.79827635019466376305e+09,4.95187635024566650404e+09,1.79827635024566626553e+09,'oncall',NULL,NULL,NULL,NULL);
INSERT INTO "tickets" VALUES(8,'ZJD7KG','approved','shop','shop','shop','public','7000000000000000002','measure','a2a73c2b231312b8be0b8dafaba271074ef72520709aecb9b4c70eb1422bf770',NULL,'DELETE FROM with_savepoint WHERE id = 10;
ROLLBACK TO SAVEPOINT s /* undoes the 1 before it */;
SELECT finish(''with_savepoint'');',128,'["many-rows"]','["public.with_savepoint"]','[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \"update\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]','[{"table":"public.with_savepoint","operation":"update","rows":8,"basis":"measured","total":11,"total_basis":"counted","via":null,"note":"may include rows that ROLLBACK TO has undone"},{"table":"public.with_savepoint","operation":"delete","rows":1,"basis":"measured","total":11,"total_basis":"counted","via":null,"note":"may include rows that ROLLBACK TO has undone"}]','[]','[{"approver":"oncall","groups":["dba"],"at":1798276350.3548095,"fresh_values":false,"oidc":false}]',0,1.79827635031939435002e+09,4951876350.35481,1.79827635035480952268e+09,'oncall',NULL,NULL,NULL,NULL);
INSERT INTO "tickets" VALUES(9,'JK2P54','pending','shop','shop','shop','public','7000000000000000002','text','9e7fa5945ef651bded6d937c3aead99db4944d55fc0df5884a822abaad76dd0b',NULL,'/* All are done. */ UPDATE pending_statement SET done = true',60,'["no-where","many-rows"]','["public.pending_statement"]','[{"rule":"no-where","action":"hold","message":"With no WHERE, or one that is always true, this changes every row. Check that every row is meant.","group":null,"approvers":1},{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \"update\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]','[{"table":"public.pending_statement","operation":"update","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]','[]','[]',0,1.79827635039761924741e+09,4.9518763503976192474e+09,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tickets" VALUES(10,'3SB4RT','pending','shop','shop','shop','public','7000000000000000002','measure','f2cbcdc09f47dd1ca2a73c5ae8bcbd6028048a9cd273fd3d836bf449990c0522',NULL,'UPDATE pending_commit SET done = true WHERE id = 1;
UPDATE pending_commit SET done = true WHERE id = 2;
UPDATE pending_commit SET done = true WHERE id = 3;
UPDATE pending_commit SET done = true WHERE id = 4;
UPDATE pending_commit SET done = true WHERE id = 5;
UPDATE pending_commit SET done = true WHERE id = 6;
UPDATE pending_commit SET done = true WHERE id = 7;
UPDATE pending_commit SET done = true WHERE id = 8;',415,'["many-rows"]','["public.pending_commit"]','[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \"update\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]','[{"table":"public.pending_commit","operation":"update","rows":8,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}]','[]','[]',0,1.79827635047296738625e+09,4.95187635047296714763e+09,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tickets" VALUES(11,'DCW3M9','rejected','shop','shop','shop','public','7000000000000000002','estimate','6f1da8030ec9529900ce6d163d3361c360b3d6808933aa2fc476aabcdce81d4f',NULL,'UPDATE rejected_statement SET done = true WHERE id <= $1',56,'["many-rows"]','["public.rejected_statement"]','[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \"update\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]','[{"table":"public.rejected_statement","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]','[]','[]',0,1.79827635055438303946e+09,4.951876350584671974e+09,1.7982763505846719741e+09,'admin','Leave rejected_statement as it is.',NULL,NULL,NULL);
INSERT INTO "tickets" VALUES(12,'3XCZQS','rejected','shop','shop','shop','public','7000000000000000002','measure','9861994d43977bff5fe11ac2befb42c3bb34f798a1e302a1661f57178a2437f5',NULL,'SELECT finish(''rejected_commit'');
UPDATE rejected_commit SET done = true WHERE id = 1;',86,'["many-rows"]','["public.rejected_commit"]','[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \"update\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]','[{"table":"public.rejected_commit","operation":"update","rows":9,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}]','[]','[]',0,1.79827635063230037689e+09,4.9518763506679153441e+09,1.7982763506679153442e+09,'admin','Leave rejected_commit as it is.',NULL,NULL,NULL);
INSERT INTO "tickets" VALUES(13,'X84PW8','spent','shop','shop','shop','public','7000000000000000002','estimate','aff82c1dc6bddad9483937389c2a363dc8decb826f1acb241d53ce5e760fe50e',NULL,'UPDATE spent SET done = true WHERE id <= 8',42,'["many-rows"]','["public.spent"]','[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \"update\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]','[{"table":"public.spent","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]','[]','[{"approver":"oncall","groups":["dba"],"at":1798276350.7565296,"fresh_values":false,"oidc":false}]',0,1.79827635073047137261e+09,4951876350.75653,1.79827635075652956966e+09,'oncall',NULL,1.79827635078402471545e+09,'committed','1a2b19f8359f6addff569');
CREATE TABLE waiters (
	ticket_id TEXT NOT NULL, 
	process TEXT NOT NULL, 
	stale_at DOUBLE NOT NULL, 
	PRIMARY KEY (ticket_id, process)
);
CREATE UNIQUE INDEX tickets_id ON tickets (id);
CREATE INDEX tickets_key ON tickets ("key", expires_at);
CREATE INDEX tickets_loose_key ON tickets (loose_key, expires_at);
CREATE INDEX tickets_state ON tickets (state, number);
CREATE INDEX tickets_agent ON tickets (agent, number);
CREATE INDEX tickets_expiry ON tickets (expires_at);
CREATE UNIQUE INDEX approvers_token ON approvers (token_hash);
CREATE INDEX grants_agent ON grants (agent, expires_at);
CREATE INDEX failures_agent ON failures (agent, failed_at);
CREATE INDEX record_entries_at ON record_entries (at);
CREATE INDEX record_entries_kind ON record_entries (kind, at);
CREATE INDEX record_entries_id ON record_entries (id);
CREATE INDEX record_images_at ON record_images (at);
CREATE INDEX identities_approver ON identities (approver);
COMMIT;
