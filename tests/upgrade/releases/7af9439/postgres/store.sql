SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.approvers (
    name text NOT NULL,
    token_hash text NOT NULL,
    groups text NOT NULL,
    admin boolean NOT NULL,
    created_at double precision NOT NULL,
    created_by text,
    revoked_at double precision
);
CREATE TABLE public.armed (
    agent text NOT NULL,
    database text NOT NULL,
    table_name text NOT NULL,
    armed_at double precision NOT NULL
);
CREATE TABLE public.budget (
    agent text NOT NULL,
    second bigint NOT NULL,
    rows bigint NOT NULL
);
CREATE TABLE public.evidence (
    ticket_id text NOT NULL,
    sql text NOT NULL,
    evidence text NOT NULL
);
CREATE TABLE public.failures (
    number bigint NOT NULL,
    agent text NOT NULL,
    database text NOT NULL,
    sql text NOT NULL,
    error text NOT NULL,
    failed_at double precision NOT NULL
);
CREATE SEQUENCE public.failures_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.failures_number_seq OWNED BY public.failures.number;
CREATE TABLE public.filters (
    agent text NOT NULL,
    database text NOT NULL,
    table_name text NOT NULL,
    columns text,
    rows bigint NOT NULL,
    sql text NOT NULL,
    filtered_at double precision NOT NULL,
    written_at double precision NOT NULL
);
CREATE TABLE public.grants (
    id text NOT NULL,
    agent text NOT NULL,
    tables text,
    rows bigint,
    rows_used bigint NOT NULL,
    reason text,
    approvals text NOT NULL,
    created_at double precision NOT NULL,
    expires_at double precision NOT NULL,
    revoked_at double precision,
    revoked_by text
);
CREATE TABLE public.identities (
    issuer text NOT NULL,
    subject text NOT NULL,
    approver text NOT NULL
);
CREATE TABLE public.interlock_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.observations (
    digest text NOT NULL,
    agent text NOT NULL,
    database text NOT NULL,
    rule text NOT NULL,
    action text NOT NULL,
    shape text NOT NULL,
    times bigint NOT NULL,
    first_at double precision NOT NULL,
    last_at double precision NOT NULL
);
CREATE TABLE public.record_checkpoints (
    chain text NOT NULL,
    kind text NOT NULL,
    seq bigint NOT NULL,
    at bigint NOT NULL,
    hash text NOT NULL,
    key text NOT NULL,
    signature text NOT NULL
);
CREATE TABLE public.record_entries (
    chain text NOT NULL,
    seq bigint NOT NULL,
    at bigint NOT NULL,
    kind text NOT NULL,
    agent text,
    id text,
    tables text NOT NULL,
    entry text NOT NULL,
    hash text NOT NULL
);
CREATE TABLE public.record_images (
    id text NOT NULL,
    number bigint NOT NULL,
    at bigint NOT NULL,
    data bytea NOT NULL
);
CREATE TABLE public.record_recorder (
    name text NOT NULL,
    secret text NOT NULL,
    owner text,
    beat_at double precision NOT NULL,
    status text NOT NULL,
    coverage text
);
CREATE TABLE public.record_unchecked (
    id text NOT NULL,
    at bigint NOT NULL,
    counts text NOT NULL
);
CREATE TABLE public.sessions (
    secret_hash text NOT NULL,
    approver text NOT NULL,
    token_hash text NOT NULL,
    groups text NOT NULL,
    expires_at double precision NOT NULL
);
CREATE TABLE public.tickets (
    number bigint NOT NULL,
    id text NOT NULL,
    state text NOT NULL,
    agent text NOT NULL,
    database text NOT NULL,
    role text NOT NULL,
    search_path text NOT NULL,
    system_identifier text,
    gate text NOT NULL,
    key text NOT NULL,
    loose_key text,
    sql text NOT NULL,
    sql_length bigint NOT NULL,
    rules text NOT NULL,
    tables text NOT NULL,
    matches text NOT NULL,
    counts text NOT NULL,
    fresh_values text NOT NULL,
    approvals text NOT NULL,
    fresh_values_allowed boolean NOT NULL,
    created_at double precision NOT NULL,
    expires_at double precision NOT NULL,
    decided_at double precision,
    decided_by text,
    reason text,
    spent_at double precision,
    outcome text,
    transaction_id text
);
CREATE SEQUENCE public.tickets_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.tickets_number_seq OWNED BY public.tickets.number;
CREATE TABLE public.waiters (
    ticket_id text NOT NULL,
    process text NOT NULL,
    stale_at double precision NOT NULL
);
ALTER TABLE ONLY public.failures ALTER COLUMN number SET DEFAULT nextval('public.failures_number_seq'::regclass);
ALTER TABLE ONLY public.tickets ALTER COLUMN number SET DEFAULT nextval('public.tickets_number_seq'::regclass);
COPY public.approvers (name, token_hash, groups, admin, created_at, created_by, revoked_at) FROM stdin;
admin	d8ff8508d47e5254e2b248a620e774edaecb3d617ab90e4b849003c92c8c18ee	[]	t	1798276358.081939	\N	\N
oncall	f1159ffdcd755c0b72d338b89e6f802b2acb8e9093471eebc33f38dbc21e4816	["dba"]	f	1798276368.3232048	admin	\N
revoked	3b4a15b23a622dd9419c23af3a5a43822441f78536416ca0ab26e4ad77f6d7f5	["dba"]	f	1798276368.343246	admin	1798276368.3649907
\.
COPY public.armed (agent, database, table_name, armed_at) FROM stdin;
\.
COPY public.budget (agent, second, rows) FROM stdin;
shop	1798276369	0
shop	1798276370	0
shop	1798276371	4
\.
COPY public.evidence (ticket_id, sql, evidence) FROM stdin;
CFTVJ7	/* All are done. */ UPDATE no_where SET done = true	{"counts":[{"table":"public.no_where","operation":"update","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[{"table":"public.no_where","columns":["id","done","seen"],"before":[["1","false",null],["2","false",null],["3","false",null],["4","false",null],["5","false",null],["6","false",null],["7","false",null],["8","false",null],["9","false",null],["10","false",null]],"after":[["1","true",null],["2","true",null],["3","true",null],["4","true",null],["5","true",null],["6","true",null],["7","true",null],["8","true",null],["9","true",null],["10","true",null]]}],"transaction":[],"earlier":[],"locks":[],"premises":[],"cost":1.1,"purpose":"All are done.","undo":null}
RQ9HG8	TRUNCATE truncated	{"counts":[{"table":"public.truncated","operation":"truncate","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[],"transaction":[],"earlier":[],"locks":[{"table":"public.truncated","mode":"AccessExclusiveLock","blocks":"reads and writes","size":"24 kB"}],"premises":[],"cost":null,"purpose":null,"undo":"TRUNCATE of public.truncated leaves no row images in the WAL"}
J6D342	UPDATE with_values SET done = true WHERE id <= $1	{"counts":[{"table":"public.with_values","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}],"values":["8"],"previews":[{"table":"public.with_values","columns":["id","done","seen"],"before":[["1","false",null],["2","false",null],["3","false",null],["4","false",null],["5","false",null],["6","false",null],["7","false",null],["8","false",null]],"after":[["1","true",null],["2","true",null],["3","true",null],["4","true",null],["5","true",null],["6","true",null],["7","true",null],["8","true",null]]}],"transaction":[],"earlier":[],"locks":[],"premises":[],"cost":1.12,"purpose":null,"undo":null}
4GZ653	UPDATE on_a_path SET done = true WHERE id <= 8	{"counts":[{"table":"public.on_a_path","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[{"table":"public.on_a_path","columns":["id","done","seen"],"before":[["1","false",null],["2","false",null],["3","false",null],["4","false",null],["5","false",null],["6","false",null],["7","false",null],["8","false",null]],"after":[["1","true",null],["2","true",null],["3","true",null],["4","true",null],["5","true",null],["6","true",null],["7","true",null],["8","true",null]]}],"transaction":[],"earlier":[],"locks":[],"premises":[],"cost":1.12,"purpose":null,"undo":null}
R6DG4R	UPDATE fresh_values SET done = true, seen = '2020-01-01 00:00:00+00' WHERE id <= 8	{"counts":[{"table":"public.fresh_values","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[{"table":"public.fresh_values","columns":["id","done","seen"],"before":[["1","false",null],["2","false",null],["3","false",null],["4","false",null],["5","false",null],["6","false",null],["7","false",null],["8","false",null]],"after":[["1","true","2020-01-01 00:00:00+00"],["2","true","2020-01-01 00:00:00+00"],["3","true","2020-01-01 00:00:00+00"],["4","true","2020-01-01 00:00:00+00"],["5","true","2020-01-01 00:00:00+00"],["6","true","2020-01-01 00:00:00+00"],["7","true","2020-01-01 00:00:00+00"],["8","true","2020-01-01 00:00:00+00"]]}],"transaction":[],"earlier":[],"locks":[],"premises":[],"cost":1.12,"purpose":null,"undo":null}
PVHQ42	UPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;	{"counts":[{"table":"public.in_parts","operation":"update","rows":8,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[],"transaction":[{"sql":"UPDATE in_parts SET done = true WHERE id = $1","count":1,"rows":1,"values":["1"],"error":null},{"sql":"UPDATE in_parts SET done = true WHERE id = $1","count":1,"rows":1,"values":["2"],"error":null},{"sql":"UPDATE in_parts SET done = true WHERE id = $1","count":1,"rows":1,"values":["3"],"error":null},{"sql":"UPDATE in_parts SET done = true WHERE id = $1","count":1,"rows":1,"values":["4"],"error":null},{"sql":"UPDATE in_parts SET done = true WHERE id = $1","count":1,"rows":1,"values":["5"],"error":null},{"sql":"UPDATE in_parts SET done = true WHERE id = $1","count":1,"rows":1,"values":["6"],"error":null},{"sql":"UPDATE in_parts SET done = true WHERE id = $1","count":1,"rows":1,"values":["7"],"error":null},{"sql":"UPDATE in_parts SET done = true WHERE id = $1","count":1,"rows":1,"values":["8"],"error":null}],"earlier":[],"locks":[],"premises":[],"cost":null,"purpose":null,"undo":null}
ZB7DTD	SELECT finish('in_one_query');\nUPDATE in_one_query SET done = true WHERE id = 1;	{"counts":[{"table":"public.in_one_query","operation":"update","rows":9,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[],"transaction":[{"sql":"SELECT finish('in_one_query')","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE in_one_query SET done = true WHERE id = 1","count":1,"rows":1,"values":[],"error":null}],"earlier":[],"locks":[],"premises":[],"cost":null,"purpose":null,"undo":null}
K6PKS6	DELETE FROM with_savepoint WHERE id = 10;\nROLLBACK TO SAVEPOINT s /* undoes the 1 before it */;\nSELECT finish('with_savepoint');	{"counts":[{"table":"public.with_savepoint","operation":"update","rows":8,"basis":"measured","total":11,"total_basis":"counted","via":null,"note":"may include rows that ROLLBACK TO has undone"},{"table":"public.with_savepoint","operation":"delete","rows":1,"basis":"measured","total":11,"total_basis":"counted","via":null,"note":"may include rows that ROLLBACK TO has undone"}],"values":[],"previews":[],"transaction":[{"sql":"DELETE FROM with_savepoint WHERE id = 10","count":1,"rows":1,"values":[],"error":null},{"sql":"ROLLBACK TO SAVEPOINT s /* undoes the 1 before it */","count":1,"rows":null,"values":[],"error":null},{"sql":"SELECT finish('with_savepoint')","count":1,"rows":1,"values":[],"error":null}],"earlier":[],"locks":[],"premises":[],"cost":null,"purpose":"undoes the 1 before it","undo":null}
74YBJV	/* All are done. */ UPDATE pending_statement SET done = true	{"counts":[{"table":"public.pending_statement","operation":"update","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[{"table":"public.pending_statement","columns":["id","done","seen"],"before":[["1","false",null],["2","false",null],["3","false",null],["4","false",null],["5","false",null],["6","false",null],["7","false",null],["8","false",null],["9","false",null],["10","false",null]],"after":[["1","true",null],["2","true",null],["3","true",null],["4","true",null],["5","true",null],["6","true",null],["7","true",null],["8","true",null],["9","true",null],["10","true",null]]}],"transaction":[],"earlier":[],"locks":[],"premises":[],"cost":1.1,"purpose":"All are done.","undo":null}
M64254	UPDATE pending_commit SET done = true WHERE id = 1;\nUPDATE pending_commit SET done = true WHERE id = 2;\nUPDATE pending_commit SET done = true WHERE id = 3;\nUPDATE pending_commit SET done = true WHERE id = 4;\nUPDATE pending_commit SET done = true WHERE id = 5;\nUPDATE pending_commit SET done = true WHERE id = 6;\nUPDATE pending_commit SET done = true WHERE id = 7;\nUPDATE pending_commit SET done = true WHERE id = 8;	{"counts":[{"table":"public.pending_commit","operation":"update","rows":8,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[],"transaction":[{"sql":"UPDATE pending_commit SET done = true WHERE id = 1","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE pending_commit SET done = true WHERE id = 2","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE pending_commit SET done = true WHERE id = 3","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE pending_commit SET done = true WHERE id = 4","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE pending_commit SET done = true WHERE id = 5","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE pending_commit SET done = true WHERE id = 6","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE pending_commit SET done = true WHERE id = 7","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE pending_commit SET done = true WHERE id = 8","count":1,"rows":1,"values":[],"error":null}],"earlier":[],"locks":[],"premises":[],"cost":null,"purpose":null,"undo":null}
J55K8Y	UPDATE rejected_statement SET done = true WHERE id <= $1	{"counts":[{"table":"public.rejected_statement","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}],"values":["8"],"previews":[{"table":"public.rejected_statement","columns":["id","done","seen"],"before":[["1","false",null],["2","false",null],["3","false",null],["4","false",null],["5","false",null],["6","false",null],["7","false",null],["8","false",null]],"after":[["1","true",null],["2","true",null],["3","true",null],["4","true",null],["5","true",null],["6","true",null],["7","true",null],["8","true",null]]}],"transaction":[],"earlier":[],"locks":[],"premises":[],"cost":1.12,"purpose":null,"undo":null}
KXNCM5	SELECT finish('rejected_commit');\nUPDATE rejected_commit SET done = true WHERE id = 1;	{"counts":[{"table":"public.rejected_commit","operation":"update","rows":9,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[],"transaction":[{"sql":"SELECT finish('rejected_commit')","count":1,"rows":1,"values":[],"error":null},{"sql":"UPDATE rejected_commit SET done = true WHERE id = 1","count":1,"rows":1,"values":[],"error":null}],"earlier":[],"locks":[],"premises":[],"cost":null,"purpose":null,"undo":null}
GR7X88	UPDATE spent SET done = true WHERE id <= 8	{"counts":[{"table":"public.spent","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}],"values":[],"previews":[{"table":"public.spent","columns":["id","done","seen"],"before":[["1","false",null],["2","false",null],["3","false",null],["4","false",null],["5","false",null],["6","false",null],["7","false",null],["8","false",null]],"after":[["1","true",null],["2","true",null],["3","true",null],["4","true",null],["5","true",null],["6","true",null],["7","true",null],["8","true",null]]}],"transaction":[],"earlier":[],"locks":[],"premises":[],"cost":1.12,"purpose":null,"undo":null}
\.
COPY public.failures (number, agent, database, sql, error, failed_at) FROM stdin;
\.
COPY public.filters (agent, database, table_name, columns, rows, sql, filtered_at, written_at) FROM stdin;
shop	shop	public.in_parts	["id"]	1	UPDATE in_parts SET done = true WHERE id = $1	1798276369.5605173	1798276369.5605173
shop	shop	public.in_one_query	["id"]	1	UPDATE in_one_query SET done = true WHERE id = 1	1798276369.7397778	1798276369.7397778
shop	shop	public.with_savepoint	["id"]	1	DELETE FROM with_savepoint WHERE id = 10	1798276369.949091	1798276369.949091
shop	shop	public.pending_commit	["id"]	1	UPDATE pending_commit SET done = true WHERE id = 8	1798276370.4863431	1798276370.4863431
shop	shop	public.rejected_commit	["id"]	1	UPDATE rejected_commit SET done = true WHERE id = 1	1798276370.8613758	1798276370.8613758
shop	shop	public.spent	[]	8	UPDATE spent SET done = true WHERE id <= 8	1798276371.4224958	1798276371.4224958
shop	shop	public.granted	[]	8	UPDATE granted SET done = NOT done WHERE id <= 8	1798276371.6004903	1798276371.6004903
shop	shop	public.authors	["id"]	1	UPDATE authors SET name = 'renamed', fee = 2 WHERE id = 2	1798276371.7146165	1798276371.7146165
shop	shop	public.books	\N	0		0	1798276371.72072
\.
COPY public.grants (id, agent, tables, rows, rows_used, reason, approvals, created_at, expires_at, revoked_at, revoked_by) FROM stdin;
G-SNJ3YT	shop	["public.granted"]	20	8	A backfill.	[{"approver":"admin","groups":[],"at":1798276371.5221465,"fresh_values":false,"oidc":false}]	1798276371.5221465	4951876371.522146	\N	\N
\.
COPY public.identities (issuer, subject, approver) FROM stdin;
\.
COPY public.interlock_version (version_num) FROM stdin;
0003
\.
COPY public.observations (digest, agent, database, rule, action, shape, times, first_at, last_at) FROM stdin;
c0c3d570cec2f214d2a3b7aa2af234192b6d7140e65faa4a0ef8197eb79635cb	shop	shop	no-where	hold	DELETE FROM granted	1	1798276358.365574	1798276358.365574
\.
COPY public.record_checkpoints (chain, kind, seq, at, hash, key, signature) FROM stdin;
1a2b19fb881674e35a455	head	11	1798276368982703	9f3ae97408d8e856459ceb2e510280d292c8f48cba512666b27fe48c3ce62f40	e01a148927686fe23f42b06bc024bd63f26132ae38a57f821dc5dc08039e4145	ab8f3a60fa5eb5f66ce24d382e9397aa85e8b16e55ee889912adf75ae7d524227a4d413f6be392d643f1bfec2aecc3f4e41f61579ace3e900c8e73156a4f8a0f
1a2b19fb881674e35a455	head	24	1798276369870307	6e1f39473742c2e8cdd7ddf8a999e9cd1373b9dd4f2434185b9f44df093251dd	e01a148927686fe23f42b06bc024bd63f26132ae38a57f821dc5dc08039e4145	ecfa8d94930cc847ec6a4abb437a794a8b74cc7437e2d9884183e92b1d4aedce23e6cfb12267516aa9d0d0e42b71f72f0e6781e7b0a2c704504a601868a0660a
1a2b19fb881674e35a455	head	36	1798276370987086	755125cca70524d67fce73d8087a2186a5f1375a4272689e431a5c3231ff9b87	e01a148927686fe23f42b06bc024bd63f26132ae38a57f821dc5dc08039e4145	54bf9a8e3c5696d273cdb51ed83fefd147818d6788803ed887d1f81a17658a8426f5f8afcfac0953b2c4db14f54b292cfeb1822aaf2a0451f91245b52c116409
1a2b19fb881674e35a455	head	47	1798276371739996	b959ec5e78e978e10623924d1097bc14d62983758ba4d6481d6a41b9afaff66f	e01a148927686fe23f42b06bc024bd63f26132ae38a57f821dc5dc08039e4145	9dc13c78a63fb26778f5d231840447869124bd7efaaa2b5df55005ed6c7bfc31b476b966e90cf1ddb41a87fad6066662fba5944dc805165d8c3a3ecf96eb5009
1a2b19fc71c3f98cff242	head	3	1798276371779043	246f334c9d8bb8e831e1e0863761c794a89a9ba131e68c31a90318fdea0055fd	e01a148927686fe23f42b06bc024bd63f26132ae38a57f821dc5dc08039e4145	e54507e5788d8f4a3bfbb3dd402b48b97ce8d33d210ae53e40d1843e13276fe194d3a401c4c3773215c7d7dc5c8ae1ba46c090ad9925062c7c8f87ac22ccd608
\.
COPY public.record_entries (chain, seq, at, kind, agent, id, tables, entry, hash) FROM stdin;
1a2b19fb881674e35a455	1	1798276368331627	approver	\N	\N	[]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":1,"at":1798276368331627,"kind":"approver","agent":null,"id":null,"tables":[],"body":{"approver":"oncall","event":"added","by":"admin","groups":["dba"],"admin":false}}	05d0dc29d2e0effa26946f850fcf129a446b9d230c88abc28d225b64c2dbf7da
1a2b19fb881674e35a455	2	1798276368348571	approver	\N	\N	[]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":2,"at":1798276368348571,"kind":"approver","agent":null,"id":null,"tables":[],"body":{"approver":"revoked","event":"added","by":"admin","groups":["dba"],"admin":false}}	97aae7fe0d2459857def958bf3027f872220e6924c91f3367661a2ab5bbd41f5
1a2b19fb881674e35a455	3	1798276368367498	approver	\N	\N	[]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":3,"at":1798276368367498,"kind":"approver","agent":null,"id":null,"tables":[],"body":{"approver":"revoked","event":"revoked","by":"admin"}}	05c1febeecd98065dfe0919df1e889b415c7ef18a733f536b4c06f67ec02d663
1a2b19fb881674e35a455	4	1798276368553876	ticket	shop	\N	["public.no_where"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":4,"at":1798276368553876,"kind":"ticket","agent":"shop","id":null,"tables":["public.no_where"],"body":{"ticket":"CFTVJ7","event":"opened","state":"pending","database":"shop","rules":["no-where","many-rows"],"role":"shop","gate":"text","key":"0a2b88e2b0c008758deaa35275033f3058a0c18f6d48d4c3e39335c5d5338760","sql":"/* All are done. */ UPDATE no_where SET done = true","counts":[{"table":"public.no_where","operation":"update","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]}}	c5df341d04a7731b173844b27cdc7dde40d82aad2a8326accd92940e15b4c187
1a2b19fb881674e35a455	5	1798276368565043	refusal	shop	\N	["public.no_where"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":5,"at":1798276368565043,"kind":"refusal","agent":"shop","id":null,"tables":["public.no_where"],"body":{"database":"shop","sql":"/* All are done. */ UPDATE no_where SET done = true","sqlstate":"55000","rules":["no-where","many-rows"],"ticket":"CFTVJ7"}}	cf83e7d65f4af7b0d24bd83acde49e3d5befac8d0edba5b0dcb5ef680f61afe3
1a2b19fb881674e35a455	6	1798276368636419	ticket	shop	\N	["public.no_where"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":6,"at":1798276368636419,"kind":"ticket","agent":"shop","id":null,"tables":["public.no_where"],"body":{"ticket":"CFTVJ7","event":"approved","state":"approved","database":"shop","rules":["no-where","many-rows"],"fresh_values":[],"by":"oncall"}}	e9e000f231235d665bb172c98f23397141cc3a0c1cc9b80919381fb5aca9efaa
1a2b19fb881674e35a455	7	1798276368779143	ticket	shop	\N	["public.truncated"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":7,"at":1798276368779143,"kind":"ticket","agent":"shop","id":null,"tables":["public.truncated"],"body":{"ticket":"RQ9HG8","event":"opened","state":"pending","database":"shop","rules":["data-loss"],"role":"shop","gate":"text","key":"a27f5a5e2f6d124ba615813c15620375481294a92ee9b6b062f8eb67f3df1b23","sql":"TRUNCATE truncated","counts":[{"table":"public.truncated","operation":"truncate","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]}}	e2c57fdcef9650d17351956eeec74beccf3406f7d513dbf6831c2b4d2480bb9d
1a2b19fb881674e35a455	8	1798276368792463	refusal	shop	\N	["public.truncated"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":8,"at":1798276368792463,"kind":"refusal","agent":"shop","id":null,"tables":["public.truncated"],"body":{"database":"shop","sql":"TRUNCATE truncated","sqlstate":"55000","rules":["data-loss"],"ticket":"RQ9HG8"}}	367adeebbe7d72e14c28e6abd9148873fcd29d95c940e9a656e63f991ff4f3e8
1a2b19fb881674e35a455	9	1798276368855390	ticket	shop	\N	["public.truncated"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":9,"at":1798276368855390,"kind":"ticket","agent":"shop","id":null,"tables":["public.truncated"],"body":{"ticket":"RQ9HG8","event":"approved","state":"approved","database":"shop","rules":["data-loss"],"fresh_values":[],"by":"oncall"}}	0e1bb5c08091ca39aaba5611a5e6ce2d64e9f361523a948eb22dbde3783327fa
1a2b19fb881674e35a455	10	1798276368968859	ticket	shop	\N	["public.with_values"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":10,"at":1798276368968859,"kind":"ticket","agent":"shop","id":null,"tables":["public.with_values"],"body":{"ticket":"J6D342","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"estimate","key":"e141535aac2de7e89a7220f57927adca6d299a52e40dbf12afc1cef03666ba55","sql":"UPDATE with_values SET done = true WHERE id <= $1","counts":[{"table":"public.with_values","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]}}	ae9355438ef39834a4a4e7231185ce15b616e42e127c3e54065ab1e35654bfd6
1a2b19fb881674e35a455	11	1798276368982703	refusal	shop	\N	["public.with_values"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":11,"at":1798276368982703,"kind":"refusal","agent":"shop","id":null,"tables":["public.with_values"],"body":{"database":"shop","sql":"UPDATE with_values SET done = true WHERE id <= $1","sqlstate":"55000","rules":["many-rows"],"ticket":"J6D342"}}	9f3ae97408d8e856459ceb2e510280d292c8f48cba512666b27fe48c3ce62f40
1a2b19fb881674e35a455	12	1798276369046043	ticket	shop	\N	["public.with_values"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":12,"at":1798276369046043,"kind":"ticket","agent":"shop","id":null,"tables":["public.with_values"],"body":{"ticket":"J6D342","event":"approved","state":"approved","database":"shop","rules":["many-rows"],"fresh_values":[],"by":"oncall"}}	0135e3a2d78e2cc77fbe68ab1d5156a4377ab70d5c500a6154751946c17d275a
1a2b19fb881674e35a455	13	1798276369174206	ticket	shop	\N	["public.on_a_path"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":13,"at":1798276369174206,"kind":"ticket","agent":"shop","id":null,"tables":["public.on_a_path"],"body":{"ticket":"4GZ653","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"estimate","key":"7b1288bff7b0ea991e43135de7414ca5cf97d065a370cce3f898fae8e00a477d","sql":"UPDATE on_a_path SET done = true WHERE id <= 8","counts":[{"table":"public.on_a_path","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]}}	5cecc1851f5544e7d73508693d1e485da9bfbb6af8873b36506d3f06e407c8f0
1a2b19fb881674e35a455	14	1798276369184658	refusal	shop	\N	["public.on_a_path"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":14,"at":1798276369184658,"kind":"refusal","agent":"shop","id":null,"tables":["public.on_a_path"],"body":{"database":"shop","sql":"UPDATE on_a_path SET done = true WHERE id <= 8","sqlstate":"55000","rules":["many-rows"],"ticket":"4GZ653"}}	3f51ddcf879b98469c2f3883519367078200a9ae5b02aa23296841a039844ea8
1a2b19fb881674e35a455	15	1798276369243892	ticket	shop	\N	["public.on_a_path"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":15,"at":1798276369243892,"kind":"ticket","agent":"shop","id":null,"tables":["public.on_a_path"],"body":{"ticket":"4GZ653","event":"approved","state":"approved","database":"shop","rules":["many-rows"],"fresh_values":[],"by":"oncall"}}	1c35ab9513a871d1ee75a568c5f81935313e7d0057a5318a1e651b4dd49b47a9
1a2b19fb881674e35a455	36	1798276370987086	refusal	shop	\N	[]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":36,"at":1798276370987086,"kind":"refusal","agent":"shop","id":null,"tables":[],"body":{"database":"shop","sql":"COMMIT","sqlstate":"55000","rules":["many-rows"],"ticket":"KXNCM5"}}	755125cca70524d67fce73d8087a2186a5f1375a4272689e431a5c3231ff9b87
1a2b19fb881674e35a455	16	1798276369421044	ticket	shop	\N	["public.fresh_values"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":16,"at":1798276369421044,"kind":"ticket","agent":"shop","id":null,"tables":["public.fresh_values"],"body":{"ticket":"R6DG4R","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"estimate","key":"eb9341facdbd9302a13d9d64cae0c85b26f4c126fbd34cbc3a02a792767d193e","sql":"UPDATE fresh_values SET done = true, seen = '2020-01-01 00:00:00+00' WHERE id <= 8","counts":[{"table":"public.fresh_values","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]}}	7e9b25815125854a5ce2a54fe634770a1ccac481e8eb0ed2254743e58fd8899b
1a2b19fb881674e35a455	17	1798276369440211	refusal	shop	\N	["public.fresh_values"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":17,"at":1798276369440211,"kind":"refusal","agent":"shop","id":null,"tables":["public.fresh_values"],"body":{"database":"shop","sql":"UPDATE fresh_values SET done = true, seen = '2020-01-01 00:00:00+00' WHERE id <= 8","sqlstate":"55000","rules":["many-rows"],"ticket":"R6DG4R"}}	39fd945fdbfebb08249785fe029e4bfff91e37360842acb9b6c5f0babeb552d3
1a2b19fb881674e35a455	19	1798276369618527	ticket	shop	\N	["public.in_parts"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":19,"at":1798276369618527,"kind":"ticket","agent":"shop","id":null,"tables":["public.in_parts"],"body":{"ticket":"PVHQ42","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"measure","key":"ddf434709c1263b2db0f027600cfc502e8e40ee5c44e84a341a5ba2f96b23c52","sql":"UPDATE in_parts SET done = true WHERE id = $1;\\nUPDATE in_parts SET done = true WHERE id = $1;\\nUPDATE in_parts SET done = true WHERE id = $1;\\nUPDATE in_parts SET done = true WHERE id = $1;\\nUPDATE in_parts SET done = true WHERE id = $1;\\nUPDATE in_parts SET done = true WHERE id = $1;\\nUPDATE in_parts SET done = true WHERE id = $1;\\nUPDATE in_parts SET done = true WHERE id = $1;","counts":[{"table":"public.in_parts","operation":"update","rows":8,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}]}}	c6cbff448eef7251641799edade909f8f11911bb35f8ae0bda6d97e934529860
1a2b19fb881674e35a455	20	1798276369622469	refusal	shop	\N	[]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":20,"at":1798276369622469,"kind":"refusal","agent":"shop","id":null,"tables":[],"body":{"database":"shop","sql":"COMMIT","sqlstate":"55000","rules":["many-rows"],"ticket":"PVHQ42"}}	3ae34091c5c138629f4ffa60e804e8c034be25af0079eab872551fd1efbf923d
1a2b19fb881674e35a455	23	1798276369794462	refusal	shop	\N	[]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":23,"at":1798276369794462,"kind":"refusal","agent":"shop","id":null,"tables":[],"body":{"database":"shop","sql":"COMMIT","sqlstate":"55000","rules":["many-rows"],"ticket":"ZB7DTD"}}	b36f2c9acc14573cedb4b86d2bc125bff009484c4c96b6c59d2efc71971b16c8
1a2b19fb881674e35a455	24	1798276369870307	ticket	shop	\N	["public.in_one_query"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":24,"at":1798276369870307,"kind":"ticket","agent":"shop","id":null,"tables":["public.in_one_query"],"body":{"ticket":"ZB7DTD","event":"approved","state":"approved","database":"shop","rules":["many-rows"],"fresh_values":[],"by":"oncall"}}	6e1f39473742c2e8cdd7ddf8a999e9cd1373b9dd4f2434185b9f44df093251dd
1a2b19fb881674e35a455	27	1798276370199852	ticket	shop	\N	["public.with_savepoint"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":27,"at":1798276370199852,"kind":"ticket","agent":"shop","id":null,"tables":["public.with_savepoint"],"body":{"ticket":"K6PKS6","event":"approved","state":"approved","database":"shop","rules":["many-rows"],"fresh_values":[],"by":"oncall"}}	cd69fe4a4ddc8f3c5485bfda4cf9159bc9d8f08fc9abcbcabcccbd9b5ede3c88
1a2b19fb881674e35a455	28	1798276370375404	ticket	shop	\N	["public.pending_statement"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":28,"at":1798276370375404,"kind":"ticket","agent":"shop","id":null,"tables":["public.pending_statement"],"body":{"ticket":"74YBJV","event":"opened","state":"pending","database":"shop","rules":["no-where","many-rows"],"role":"shop","gate":"text","key":"9e7fa5945ef651bded6d937c3aead99db4944d55fc0df5884a822abaad76dd0b","sql":"/* All are done. */ UPDATE pending_statement SET done = true","counts":[{"table":"public.pending_statement","operation":"update","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]}}	dcdc4f76530ca49833f59a4a118e78769132e1a177339e7a90fc9ce022329830
1a2b19fb881674e35a455	30	1798276370558629	ticket	shop	\N	["public.pending_commit"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":30,"at":1798276370558629,"kind":"ticket","agent":"shop","id":null,"tables":["public.pending_commit"],"body":{"ticket":"M64254","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"measure","key":"f2cbcdc09f47dd1ca2a73c5ae8bcbd6028048a9cd273fd3d836bf449990c0522","sql":"UPDATE pending_commit SET done = true WHERE id = 1;\\nUPDATE pending_commit SET done = true WHERE id = 2;\\nUPDATE pending_commit SET done = true WHERE id = 3;\\nUPDATE pending_commit SET done = true WHERE id = 4;\\nUPDATE pending_commit SET done = true WHERE id = 5;\\nUPDATE pending_commit SET done = true WHERE id = 6;\\nUPDATE pending_commit SET done = true WHERE id = 7;\\nUPDATE pending_commit SET done = true WHERE id = 8;","counts":[{"table":"public.pending_commit","operation":"update","rows":8,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}]}}	89ce71659fe47135908c58142f109a3b48b5ebce16b2f0a76d7723b0ff0a4c87
1a2b19fb881674e35a455	31	1798276370566676	refusal	shop	\N	[]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":31,"at":1798276370566676,"kind":"refusal","agent":"shop","id":null,"tables":[],"body":{"database":"shop","sql":"COMMIT","sqlstate":"55000","rules":["many-rows"],"ticket":"M64254"}}	60a1c2f532205869bb730d9248150acfe24066eca5c20eee6c87be6e2d901612
1a2b19fb881674e35a455	33	1798276370733524	refusal	shop	\N	["public.rejected_statement"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":33,"at":1798276370733524,"kind":"refusal","agent":"shop","id":null,"tables":["public.rejected_statement"],"body":{"database":"shop","sql":"UPDATE rejected_statement SET done = true WHERE id <= $1","sqlstate":"55000","rules":["many-rows"],"ticket":"J55K8Y"}}	9c7f485b55d4099a8d015a3eb4a4250310729c4c4b0bd214cb5f41d829da54ab
1a2b19fb881674e35a455	34	1798276370785203	ticket	shop	\N	["public.rejected_statement"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":34,"at":1798276370785203,"kind":"ticket","agent":"shop","id":null,"tables":["public.rejected_statement"],"body":{"ticket":"J55K8Y","event":"rejected","state":"rejected","database":"shop","rules":["many-rows"],"by":"admin","reason":"Leave rejected_statement as it is."}}	6425f94aa54e3844684e4c5aa487fc9113f3c26606fc2c56032f31d4b9af02ca
1a2b19fb881674e35a455	35	1798276370979173	ticket	shop	\N	["public.rejected_commit"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":35,"at":1798276370979173,"kind":"ticket","agent":"shop","id":null,"tables":["public.rejected_commit"],"body":{"ticket":"KXNCM5","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"measure","key":"9861994d43977bff5fe11ac2befb42c3bb34f798a1e302a1661f57178a2437f5","sql":"SELECT finish('rejected_commit');\\nUPDATE rejected_commit SET done = true WHERE id = 1;","counts":[{"table":"public.rejected_commit","operation":"update","rows":9,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}]}}	470d599d6784dc28fe1d2393e6b7435234c1f13247428de717ac88c2e210d924
1a2b19fb881674e35a455	18	1798276369501465	ticket	shop	\N	["public.fresh_values"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":18,"at":1798276369501465,"kind":"ticket","agent":"shop","id":null,"tables":["public.fresh_values"],"body":{"ticket":"R6DG4R","event":"approved","state":"approved","database":"shop","rules":["many-rows"],"fresh_values":["seen: timestamp"],"by":"oncall"}}	5fece4d2c0178809d1b5d5481975d270220c03d55f706c062af28edf46e979ae
1a2b19fb881674e35a455	21	1798276369683664	ticket	shop	\N	["public.in_parts"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":21,"at":1798276369683664,"kind":"ticket","agent":"shop","id":null,"tables":["public.in_parts"],"body":{"ticket":"PVHQ42","event":"approved","state":"approved","database":"shop","rules":["many-rows"],"fresh_values":[],"by":"oncall"}}	91fb164029ba54efe0d1c273fd91e091828bedebf8126cbab0a12922fb557de4
1a2b19fb881674e35a455	22	1798276369776371	ticket	shop	\N	["public.in_one_query"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":22,"at":1798276369776371,"kind":"ticket","agent":"shop","id":null,"tables":["public.in_one_query"],"body":{"ticket":"ZB7DTD","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"measure","key":"7211343c7c0b827cb8a3329169c24b3dd5b676958085bfc8f44fb5a948997741","sql":"SELECT finish('in_one_query');\\nUPDATE in_one_query SET done = true WHERE id = 1;","counts":[{"table":"public.in_one_query","operation":"update","rows":9,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}]}}	19cd510d5a63477634f1337c0f9e3aceb69e6648b63fd6575b5aa05bd498988f
1a2b19fb881674e35a455	25	1798276370059183	ticket	shop	\N	["public.with_savepoint"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":25,"at":1798276370059183,"kind":"ticket","agent":"shop","id":null,"tables":["public.with_savepoint"],"body":{"ticket":"K6PKS6","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"measure","key":"a2a73c2b231312b8be0b8dafaba271074ef72520709aecb9b4c70eb1422bf770","sql":"DELETE FROM with_savepoint WHERE id = 10;\\nROLLBACK TO SAVEPOINT s /* undoes the 1 before it */;\\nSELECT finish('with_savepoint');","counts":[{"table":"public.with_savepoint","operation":"update","rows":8,"basis":"measured","total":11,"total_basis":"counted","via":null,"note":"may include rows that ROLLBACK TO has undone"},{"table":"public.with_savepoint","operation":"delete","rows":1,"basis":"measured","total":11,"total_basis":"counted","via":null,"note":"may include rows that ROLLBACK TO has undone"}]}}	53fea7176dc1f73eff2a3ea15c3e413aafd698b5ac9ac9bffbc3d9548c7a723a
1a2b19fb881674e35a455	26	1798276370076387	refusal	shop	\N	[]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":26,"at":1798276370076387,"kind":"refusal","agent":"shop","id":null,"tables":[],"body":{"database":"shop","sql":"COMMIT","sqlstate":"55000","rules":["many-rows"],"ticket":"K6PKS6"}}	71d4913df0626009434fa7ab1cbeeb63a3d3a46f89027147e77343bfe8e27772
1a2b19fb881674e35a455	29	1798276370389828	refusal	shop	\N	["public.pending_statement"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":29,"at":1798276370389828,"kind":"refusal","agent":"shop","id":null,"tables":["public.pending_statement"],"body":{"database":"shop","sql":"/* All are done. */ UPDATE pending_statement SET done = true","sqlstate":"55000","rules":["no-where","many-rows"],"ticket":"74YBJV"}}	d29e4c587e20d9756016493e5ae17a4aca2e2625acbd9fb270ad32d7d88328b4
1a2b19fb881674e35a455	32	1798276370724815	ticket	shop	\N	["public.rejected_statement"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":32,"at":1798276370724815,"kind":"ticket","agent":"shop","id":null,"tables":["public.rejected_statement"],"body":{"ticket":"J55K8Y","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"estimate","key":"6f1da8030ec9529900ce6d163d3361c360b3d6808933aa2fc476aabcdce81d4f","sql":"UPDATE rejected_statement SET done = true WHERE id <= $1","counts":[{"table":"public.rejected_statement","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]}}	208777320828e66eeac742fa4c82022de09be700ed5c2619716b44b6532d5606
1a2b19fb881674e35a455	39	1798276371221605	refusal	shop	\N	["public.spent"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":39,"at":1798276371221605,"kind":"refusal","agent":"shop","id":null,"tables":["public.spent"],"body":{"database":"shop","sql":"UPDATE spent SET done = true WHERE id <= 8","sqlstate":"55000","rules":["many-rows"],"ticket":"GR7X88"}}	45c0c5c5e6ec5643c3cebfe854b73a66e7293c34ac88ceb9f09ca07659467c56
1a2b19fb881674e35a455	40	1798276371316778	ticket	shop	\N	["public.spent"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":40,"at":1798276371316778,"kind":"ticket","agent":"shop","id":null,"tables":["public.spent"],"body":{"ticket":"GR7X88","event":"approved","state":"approved","database":"shop","rules":["many-rows"],"fresh_values":[],"by":"oncall"}}	fe265399c70b8f85619791627db844fe947b1ac3ba56d4dc17f0cd7dedb73699
1a2b19fb881674e35a455	41	1798276371404087	ticket	shop	\N	["public.spent"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":41,"at":1798276371404087,"kind":"ticket","agent":"shop","id":null,"tables":["public.spent"],"body":{"ticket":"GR7X88","event":"spent","state":"spent","database":"shop","rules":["many-rows"],"outcome":"unknown"}}	620fffc286b6ff152cb40637164f4a2f03a511d906b60b6141609d9a508da0e8
1a2b19fb881674e35a455	42	1798276371437753	commit	shop	1a2b19fd3ecb079589391	["public.spent"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":42,"at":1798276371437753,"kind":"commit","agent":"shop","id":"1a2b19fd3ecb079589391","tables":["public.spent"],"body":{"database":"shop","role":"shop","search_path":"public","statements":[{"sql":"UPDATE spent SET done = true WHERE id <= 8","values":[],"rows":8,"kind":"update"}],"omitted":0,"changes":[{"table":"public.spent","operation":"update","rows":8}],"reported":[{"table":"public.spent","operation":"update","rows":8}],"tickets":["GR7X88"],"grant":null,"verdict":"hold","rules":["many-rows"]}}	724c77d826e2c2fd198987fe29453752628d5a95604fb3307030dd82c2d1a903
1a2b19fb881674e35a455	43	1798276371461250	ticket	shop	\N	["public.spent"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":43,"at":1798276371461250,"kind":"ticket","agent":"shop","id":null,"tables":["public.spent"],"body":{"ticket":"GR7X88","event":"settled","state":"spent","database":"shop","rules":["many-rows"],"outcome":"committed","transaction":"1a2b19fd3ecb079589391"}}	b1a956bf6d68a9277f106af91fd9187cfe1b3b9b703818e446071037eb721984
1a2b19fb881674e35a455	37	1798276371074770	ticket	shop	\N	["public.rejected_commit"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":37,"at":1798276371074770,"kind":"ticket","agent":"shop","id":null,"tables":["public.rejected_commit"],"body":{"ticket":"KXNCM5","event":"rejected","state":"rejected","database":"shop","rules":["many-rows"],"by":"admin","reason":"Leave rejected_commit as it is."}}	b87f1af9d1bae13084d74a56d5eb57962adcdc4e75483df204c68860213e0e53
1a2b19fb881674e35a455	38	1798276371202648	ticket	shop	\N	["public.spent"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":38,"at":1798276371202648,"kind":"ticket","agent":"shop","id":null,"tables":["public.spent"],"body":{"ticket":"GR7X88","event":"opened","state":"pending","database":"shop","rules":["many-rows"],"role":"shop","gate":"estimate","key":"aff82c1dc6bddad9483937389c2a363dc8decb826f1acb241d53ce5e760fe50e","sql":"UPDATE spent SET done = true WHERE id <= 8","counts":[{"table":"public.spent","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]}}	c208d108c9a49872969e86576ca1f5d7b348ed2ed737e5ba308e3fe98c9669e1
1a2b19fb881674e35a455	44	1798276371537640	grant	shop	\N	["public.granted"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":44,"at":1798276371537640,"kind":"grant","agent":"shop","id":null,"tables":["public.granted"],"body":{"grant":"G-SNJ3YT","event":"created","rows_used":0,"by":"admin","tables":["public.granted"],"rows":20,"reason":"A backfill.","seconds":3153600000}}	c698e33c9f14c0e277d5676623efca70780e4adf3e298c2540bf5b4a3802c507
1a2b19fc71c3f98cff242	1	1798276371584746	images	\N	1a2b19fd3ecb079589391	["public.spent"]	{"v":1,"chain":"1a2b19fc71c3f98cff242","seq":1,"at":1798276371584746,"kind":"images","agent":null,"id":"1a2b19fd3ecb079589391","tables":["public.spent"],"body":{"database":"shop","encoding":"UTF8","stored":1798276371584633,"xid":855,"position":43053520,"committed":1798276371437450,"counts":[{"table":"public.spent","operation":"update","rows":8}],"chunks":[[8,"e25595ae43792124de4d402a5f33e284026251f5cc1e6e2bcb33d6e3ebe6016e"]],"notes":{"16459":{"key":["id"]}},"truncated":[],"partial":[]}}	4b377e05be6e911529559aa9d146bace16ea1879ca5c60e20841c8fd350e3b5a
1a2b19fb881674e35a455	45	1798276371647113	grant	shop	\N	["public.granted"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":45,"at":1798276371647113,"kind":"grant","agent":"shop","id":null,"tables":["public.granted"],"body":{"grant":"G-SNJ3YT","event":"charged","rows_used":8,"charged":8}}	7f83b8321efadd5be5c6d3433e2127ee236102e4313a1077f4020b76803624f0
1a2b19fb881674e35a455	46	1798276371649785	commit	shop	1a2b19fd4bf8ab3e4d6b2	["public.granted"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":46,"at":1798276371649785,"kind":"commit","agent":"shop","id":"1a2b19fd4bf8ab3e4d6b2","tables":["public.granted"],"body":{"database":"shop","role":"shop","search_path":"public","statements":[{"sql":"UPDATE granted SET done = NOT done WHERE id <= 8","values":[],"rows":8,"kind":"update"}],"omitted":0,"changes":[{"table":"public.granted","operation":"update","rows":8}],"reported":[{"table":"public.granted","operation":"update","rows":8}],"tickets":[],"grant":"G-SNJ3YT","verdict":"hold","rules":["many-rows"]}}	e38f84d30526310e703e9bfbecb3b6adaa92a0ad9c9c49210bb4ce6b0a2b9f85
1a2b19fb881674e35a455	47	1798276371739996	commit	shop	1a2b19fd516b35e4856c5	["public.authors","public.books"]	{"v":1,"chain":"1a2b19fb881674e35a455","seq":47,"at":1798276371739996,"kind":"commit","agent":"shop","id":"1a2b19fd516b35e4856c5","tables":["public.authors","public.books"],"body":{"database":"shop","role":"shop","search_path":"public","statements":[{"sql":"DELETE FROM authors WHERE id = 1","values":[],"rows":1,"kind":"delete"},{"sql":"UPDATE authors SET name = 'renamed', fee = 2 WHERE id = 2","values":[],"rows":1,"kind":"update"},{"sql":"INSERT INTO books VALUES (4, 2, NULL)","values":[],"rows":1,"kind":"insert"}],"omitted":0,"changes":[{"table":"public.books","operation":"insert","rows":1},{"table":"public.books","operation":"delete","rows":2},{"table":"public.authors","operation":"update","rows":1},{"table":"public.authors","operation":"delete","rows":1}],"reported":[{"table":"public.authors","operation":"delete","rows":1},{"table":"public.authors","operation":"update","rows":1},{"table":"public.books","operation":"insert","rows":1}],"tickets":[],"grant":null,"verdict":"allow","rules":[]}}	b959ec5e78e978e10623924d1097bc14d62983758ba4d6481d6a41b9afaff66f
1a2b19fc71c3f98cff242	2	1798276371766589	images	\N	1a2b19fd4bf8ab3e4d6b2	["public.granted"]	{"v":1,"chain":"1a2b19fc71c3f98cff242","seq":2,"at":1798276371766589,"kind":"images","agent":null,"id":"1a2b19fd4bf8ab3e4d6b2","tables":["public.granted"],"body":{"database":"shop","encoding":"UTF8","stored":1798276371766464,"xid":862,"position":43064536,"committed":1798276371649113,"counts":[{"table":"public.granted","operation":"update","rows":8}],"chunks":[[8,"5803f12b9b8db6da556ccf4b98fe3ba3ea52a009470130f0b5448ce3bf13cda0"]],"notes":{"16465":{"key":["id"]}},"truncated":[],"partial":[]}}	8712218c10c7d1bebf6bccc64ef92eef6af324cb524c6ef54a93269e0d243fab
1a2b19fc71c3f98cff242	3	1798276371779043	images	\N	1a2b19fd516b35e4856c5	["public.authors","public.books"]	{"v":1,"chain":"1a2b19fc71c3f98cff242","seq":3,"at":1798276371779043,"kind":"images","agent":null,"id":"1a2b19fd516b35e4856c5","tables":["public.authors","public.books"],"body":{"database":"shop","encoding":"UTF8","stored":1798276371778902,"xid":869,"position":43068768,"committed":1798276371735660,"counts":[{"table":"public.authors","operation":"delete","rows":1},{"table":"public.books","operation":"delete","rows":2},{"table":"public.authors","operation":"update","rows":1},{"table":"public.books","operation":"insert","rows":1}],"chunks":[[5,"ab00c0bebbeb0c92b03ef7faa4eff1ec4b8099446838f738149d686d4e93eb03"]],"notes":{"16480":{"key":["id"]},"16473":{"key":["id"]}},"truncated":[],"partial":[]}}	246f334c9d8bb8e831e1e0863761c794a89a9ba131e68c31a90318fdea0055fd
\.
COPY public.record_images (id, number, at, data) FROM stdin;
1a2b19fd3ecb079589391	0	1798276371584633	\\x017801636060b00d626070f02e284dcac94c66282e48cd2b6148636066cc4c610002f1ff40c098929f970ae2098079c5a9a979400ecb02100fc8500d0519e0cfc05c02e4301a82c9b43c3f147e094807aa42233485103e1685c6680a217c2c0a4dd01442f858149aa22984f0b12834435308e16351688ea610c2c7a2d0024d21845f9207005d0b43e5
1a2b19fd4bf8ab3e4d6b2	0	1798276371766464	\\x017801636060b00f626070082c284dcac94c66482f4acc2b494d6148636066cc4c610002f1ff40c098929f970ae2098079c5a9a979400ecb02100fc8500d0519e1cfc05c02e4301a82c9b43c3f147e094807aa42233485103e1685c6680a217c2c0a4dd01442f858149aa22984f0b12834435308e16351688ea610c2c7a2d0024d21845f920700a66a44d8
1a2b19fd516b35e4856c5	0	1798276371778902	\\x017801636060f00d626070882c284dcac94c66482c2dc9c82f2a6648636061cc4c610002f1ff40c09897989b0ae249827969a9200edb1230a72023bf241f242708e2026903179081fe0c2c25400ea32188e42c284acdcd3cbca22815c46331d433350031d8622a0c0cd2d2802c7b902312a08e48cacfcf06398119c50910a701d5429d5492985e0ce4307f845aab04b236c19f8119612dd4f2ea441da5248564a55aa0725114554610b5794009f35064578325d88a5393f3f352f2f2fca07e018bb217a582422305acd508a455d41364b31fd46613a80400da9b57fe
\.
COPY public.record_recorder (name, secret, owner, beat_at, status, coverage) FROM stdin;
recorder	39a27c0297e614d1eb9d9e610e72736fecb3887c22a69bbec2645bb5cc526287	\N	1798276372.252144	{"v":1,"owner":"1a2b19fb8ad4090d71480","problem":null,"database":"shop","encoding":"UTF8","source":"7000000000000000002/16385","position":43076544,"lag_bytes":0,"read_until":1798276372.2457771,"slotless":false,"in_gap":false,"mismatches":0,"gaps":0,"coverage":"085252f1f64c3a680588bed3babd5388fedc7234e16153954f157552d87b98ca"}	{"covered":["public.authors","public.books","public.fresh_values","public.granted","public.in_one_query","public.in_parts","public.no_where","public.on_a_path","public.pending_commit","public.pending_statement","public.rejected_commit","public.rejected_statement","public.spent","public.truncated","public.with_savepoint","public.with_values"],"uncovered":{}}
\.
COPY public.record_unchecked (id, at, counts) FROM stdin;
\.
COPY public.sessions (secret_hash, approver, token_hash, groups, expires_at) FROM stdin;
\.
COPY public.tickets (number, id, state, agent, database, role, search_path, system_identifier, gate, key, loose_key, sql, sql_length, rules, tables, matches, counts, fresh_values, approvals, fresh_values_allowed, created_at, expires_at, decided_at, decided_by, reason, spent_at, outcome, transaction_id) FROM stdin;
1	CFTVJ7	approved	shop	shop	shop	public	7000000000000000002	text	0a2b88e2b0c008758deaa35275033f3058a0c18f6d48d4c3e39335c5d5338760	\N	/* All are done. */ UPDATE no_where SET done = true	51	["no-where","many-rows"]	["public.no_where"]	[{"rule":"no-where","action":"hold","message":"With no WHERE, or one that is always true, this changes every row. Check that every row is meant.","group":null,"approvers":1},{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \\"update\\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]	[{"table":"public.no_where","operation":"update","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]	[]	[{"approver":"oncall","groups":["dba"],"at":1798276368.6259727,"fresh_values":false,"oidc":false}]	f	1798276368.5188994	4951876368.625973	1798276368.6259727	oncall	\N	\N	\N	\N
2	RQ9HG8	approved	shop	shop	shop	public	7000000000000000002	text	a27f5a5e2f6d124ba615813c15620375481294a92ee9b6b062f8eb67f3df1b23	\N	TRUNCATE truncated	18	["data-loss"]	["public.truncated"]	[{"rule":"data-loss","action":"hold","message":"This drops or empties something, and what it holds is lost at COMMIT. Check that nothing still needs it.","group":null,"approvers":1}]	[{"table":"public.truncated","operation":"truncate","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]	[]	[{"approver":"oncall","groups":["dba"],"at":1798276368.8461425,"fresh_values":false,"oidc":false}]	f	1798276368.7676468	4951876368.846143	1798276368.8461425	oncall	\N	\N	\N	\N
3	J6D342	approved	shop	shop	shop	public	7000000000000000002	estimate	e141535aac2de7e89a7220f57927adca6d299a52e40dbf12afc1cef03666ba55	\N	UPDATE with_values SET done = true WHERE id <= $1	49	["many-rows"]	["public.with_values"]	[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \\"update\\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]	[{"table":"public.with_values","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]	[]	[{"approver":"oncall","groups":["dba"],"at":1798276369.0357811,"fresh_values":false,"oidc":false}]	f	1798276368.9548855	4951876369.035781	1798276369.0357811	oncall	\N	\N	\N	\N
4	4GZ653	approved	shop	shop	shop	archive,public	7000000000000000002	estimate	7b1288bff7b0ea991e43135de7414ca5cf97d065a370cce3f898fae8e00a477d	\N	UPDATE on_a_path SET done = true WHERE id <= 8	46	["many-rows"]	["public.on_a_path"]	[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \\"update\\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]	[{"table":"public.on_a_path","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]	[]	[{"approver":"oncall","groups":["dba"],"at":1798276369.2283645,"fresh_values":false,"oidc":false}]	f	1798276369.1635356	4951876369.228365	1798276369.2283645	oncall	\N	\N	\N	\N
5	R6DG4R	approved	shop	shop	shop	public	7000000000000000002	estimate	eb9341facdbd9302a13d9d64cae0c85b26f4c126fbd34cbc3a02a792767d193e	4f65942497eb6b96b81f905221e5dd39be6cc228505546d05d4a27ee050c36be	UPDATE fresh_values SET done = true, seen = '2020-01-01 00:00:00+00' WHERE id <= 8	82	["many-rows"]	["public.fresh_values"]	[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \\"update\\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]	[{"table":"public.fresh_values","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]	["seen: timestamp"]	[{"approver":"oncall","groups":["dba"],"at":1798276369.497061,"fresh_values":true,"oidc":false}]	t	1798276369.4027288	4951876369.497061	1798276369.497061	oncall	\N	\N	\N	\N
6	PVHQ42	approved	shop	shop	shop	public	7000000000000000002	measure	ddf434709c1263b2db0f027600cfc502e8e40ee5c44e84a341a5ba2f96b23c52	\N	UPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;\nUPDATE in_parts SET done = true WHERE id = $1;	375	["many-rows"]	["public.in_parts"]	[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \\"update\\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]	[{"table":"public.in_parts","operation":"update","rows":8,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}]	[]	[{"approver":"oncall","groups":["dba"],"at":1798276369.6710856,"fresh_values":false,"oidc":false}]	f	1798276369.6100163	4951876369.671085	1798276369.6710856	oncall	\N	\N	\N	\N
7	ZB7DTD	approved	shop	shop	shop	public	7000000000000000002	measure	7211343c7c0b827cb8a3329169c24b3dd5b676958085bfc8f44fb5a948997741	\N	SELECT finish('in_one_query');\nUPDATE in_one_query SET done = true WHERE id = 1;	80	["many-rows"]	["public.in_one_query"]	[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \\"update\\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]	[{"table":"public.in_one_query","operation":"update","rows":9,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}]	[]	[{"approver":"oncall","groups":["dba"],"at":1798276369.865703,"fresh_values":false,"oidc":false}]	f	1798276369.7636735	4951876369.865704	1798276369.865703	oncall	\N	\N	\N	\N
8	K6PKS6	approved	shop	shop	shop	public	7000000000000000002	measure	a2a73c2b231312b8be0b8dafaba271074ef72520709aecb9b4c70eb1422bf770	\N	DELETE FROM with_savepoint WHERE id = 10;\nROLLBACK TO SAVEPOINT s /* undoes the 1 before it */;\nSELECT finish('with_savepoint');	128	["many-rows"]	["public.with_savepoint"]	[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \\"update\\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]	[{"table":"public.with_savepoint","operation":"update","rows":8,"basis":"measured","total":11,"total_basis":"counted","via":null,"note":"may include rows that ROLLBACK TO has undone"},{"table":"public.with_savepoint","operation":"delete","rows":1,"basis":"measured","total":11,"total_basis":"counted","via":null,"note":"may include rows that ROLLBACK TO has undone"}]	[]	[{"approver":"oncall","groups":["dba"],"at":1798276370.1804078,"fresh_values":false,"oidc":false}]	f	1798276370.0350084	4951876370.180408	1798276370.1804078	oncall	\N	\N	\N	\N
9	74YBJV	pending	shop	shop	shop	public	7000000000000000002	text	9e7fa5945ef651bded6d937c3aead99db4944d55fc0df5884a822abaad76dd0b	\N	/* All are done. */ UPDATE pending_statement SET done = true	60	["no-where","many-rows"]	["public.pending_statement"]	[{"rule":"no-where","action":"hold","message":"With no WHERE, or one that is always true, this changes every row. Check that every row is meant.","group":null,"approvers":1},{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \\"update\\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]	[{"table":"public.pending_statement","operation":"update","rows":10,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]	[]	[]	f	1798276370.3608282	4951876370.360828	\N	\N	\N	\N	\N	\N
10	M64254	pending	shop	shop	shop	public	7000000000000000002	measure	f2cbcdc09f47dd1ca2a73c5ae8bcbd6028048a9cd273fd3d836bf449990c0522	\N	UPDATE pending_commit SET done = true WHERE id = 1;\nUPDATE pending_commit SET done = true WHERE id = 2;\nUPDATE pending_commit SET done = true WHERE id = 3;\nUPDATE pending_commit SET done = true WHERE id = 4;\nUPDATE pending_commit SET done = true WHERE id = 5;\nUPDATE pending_commit SET done = true WHERE id = 6;\nUPDATE pending_commit SET done = true WHERE id = 7;\nUPDATE pending_commit SET done = true WHERE id = 8;	415	["many-rows"]	["public.pending_commit"]	[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \\"update\\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]	[{"table":"public.pending_commit","operation":"update","rows":8,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}]	[]	[]	f	1798276370.5460172	4951876370.546017	\N	\N	\N	\N	\N	\N
11	J55K8Y	rejected	shop	shop	shop	public	7000000000000000002	estimate	6f1da8030ec9529900ce6d163d3361c360b3d6808933aa2fc476aabcdce81d4f	\N	UPDATE rejected_statement SET done = true WHERE id <= $1	56	["many-rows"]	["public.rejected_statement"]	[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \\"update\\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]	[{"table":"public.rejected_statement","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]	[]	[]	f	1798276370.7158804	4951876370.773181	1798276370.7731812	admin	Leave rejected_statement as it is.	\N	\N	\N
12	KXNCM5	rejected	shop	shop	shop	public	7000000000000000002	measure	9861994d43977bff5fe11ac2befb42c3bb34f798a1e302a1661f57178a2437f5	\N	SELECT finish('rejected_commit');\nUPDATE rejected_commit SET done = true WHERE id = 1;	86	["many-rows"]	["public.rejected_commit"]	[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \\"update\\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]	[{"table":"public.rejected_commit","operation":"update","rows":9,"basis":"measured","total":10,"total_basis":"counted","via":null,"note":null}]	[]	[]	f	1798276370.9543266	4951876371.058901	1798276371.0589006	admin	Leave rejected_commit as it is.	\N	\N	\N
13	GR7X88	spent	shop	shop	shop	public	7000000000000000002	estimate	aff82c1dc6bddad9483937389c2a363dc8decb826f1acb241d53ce5e760fe50e	\N	UPDATE spent SET done = true WHERE id <= 8	42	["many-rows"]	["public.spent"]	[{"rule":"many-rows","action":"hold","message":"The policy restricts work for which (stmt.kind == \\"update\\" && rows > 5) || (txn.updated > 5).","group":null,"approvers":1}]	[{"table":"public.spent","operation":"update","rows":8,"basis":"counted","total":10,"total_basis":"counted","via":null,"note":null}]	[]	[{"approver":"oncall","groups":["dba"],"at":1798276371.3005967,"fresh_values":false,"oidc":false}]	f	1798276371.1758034	4951876371.300596	1798276371.3005967	oncall	\N	1798276371.3902662	committed	1a2b19fd3ecb079589391
\.
COPY public.waiters (ticket_id, process, stale_at) FROM stdin;
\.
SELECT pg_catalog.setval('public.failures_number_seq', 1, false);
SELECT pg_catalog.setval('public.tickets_number_seq', 13, true);
ALTER TABLE ONLY public.approvers
    ADD CONSTRAINT approvers_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.armed
    ADD CONSTRAINT armed_pkey PRIMARY KEY (agent, database, table_name);
ALTER TABLE ONLY public.budget
    ADD CONSTRAINT budget_pkey PRIMARY KEY (agent, second);
ALTER TABLE ONLY public.evidence
    ADD CONSTRAINT evidence_pkey PRIMARY KEY (ticket_id);
ALTER TABLE ONLY public.failures
    ADD CONSTRAINT failures_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.filters
    ADD CONSTRAINT filters_pkey PRIMARY KEY (agent, database, table_name);
ALTER TABLE ONLY public.grants
    ADD CONSTRAINT grants_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.identities
    ADD CONSTRAINT identities_pkey PRIMARY KEY (issuer, subject);
ALTER TABLE ONLY public.interlock_version
    ADD CONSTRAINT interlock_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.observations
    ADD CONSTRAINT observations_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY public.record_checkpoints
    ADD CONSTRAINT record_checkpoints_pkey PRIMARY KEY (chain, kind, seq);
ALTER TABLE ONLY public.record_entries
    ADD CONSTRAINT record_entries_pkey PRIMARY KEY (chain, seq);
ALTER TABLE ONLY public.record_images
    ADD CONSTRAINT record_images_pkey PRIMARY KEY (id, number);
ALTER TABLE ONLY public.record_recorder
    ADD CONSTRAINT record_recorder_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.record_unchecked
    ADD CONSTRAINT record_unchecked_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (secret_hash);
ALTER TABLE ONLY public.tickets
    ADD CONSTRAINT tickets_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.waiters
    ADD CONSTRAINT waiters_pkey PRIMARY KEY (ticket_id, process);
CREATE UNIQUE INDEX approvers_token ON public.approvers USING btree (token_hash);
CREATE INDEX failures_agent ON public.failures USING btree (agent, failed_at);
CREATE INDEX grants_agent ON public.grants USING btree (agent, expires_at);
CREATE INDEX identities_approver ON public.identities USING btree (approver);
CREATE INDEX record_entries_at ON public.record_entries USING btree (at);
CREATE INDEX record_entries_id ON public.record_entries USING btree (id);
CREATE INDEX record_entries_kind ON public.record_entries USING btree (kind, at);
CREATE INDEX record_images_at ON public.record_images USING btree (at);
CREATE INDEX tickets_agent ON public.tickets USING btree (agent, number);
CREATE INDEX tickets_expiry ON public.tickets USING btree (expires_at);
CREATE UNIQUE INDEX tickets_id ON public.tickets USING btree (id);
CREATE INDEX tickets_key ON public.tickets USING btree (key, expires_at);
CREATE INDEX tickets_loose_key ON public.tickets USING btree (loose_key, expires_at);
CREATE INDEX tickets_state ON public.tickets USING btree (state, number);
ALTER TABLE ONLY public.evidence
    ADD CONSTRAINT evidence_ticket_id_fkey FOREIGN KEY (ticket_id) REFERENCES public.tickets(id) ON DELETE CASCADE;
